//! Interfaces whose implementations are on their way.
#![allow(unused, reason = "temporary")]
pub mod inject {
    use crate::{
        event::*,
        source::{Round, probe::CallFilter},
    };
    use anyhow::Result;
    #[derive(Clone, Debug, Default, PartialEq, clap::Args)]
    #[group(id = "capture")]
    pub struct Args {
        #[command(flatten)]
        pub counters: crate::counters::Args,
    }
    #[derive(Clone)]
    pub struct AttachConfig {
        pub args: Args,
        pub calls: CallFilter,
    }
    pub struct Attachment(Pid);
    impl Attachment {
        pub fn attach(_: Pid, _: &AttachConfig) -> Result<Self> {
            anyhow::bail!("not built yet")
        }
        pub fn pid(&self) -> Pid {
            self.0
        }
        pub fn poll(&mut self, _: &Round, _: &mut Vec<Event>) {}
        pub fn set_paused(&mut self, _: bool) {}
        pub fn reconfigure(&mut self, _: &AttachConfig) {}
        pub fn is_over(&self) -> bool {
            true
        }
        pub fn window_is_complete(&self) -> bool {
            true
        }
        pub fn begin_detach(&mut self) {}
        pub fn detach(self, _: &mut Vec<Event>) {}
    }
    pub struct Preload;
    impl Preload {
        pub fn new(_: &AttachConfig) -> Result<Self> {
            anyhow::bail!("not built yet")
        }
        pub fn environment(&self) -> Vec<(std::ffi::OsString, std::ffi::OsString)> {
            vec![]
        }
        pub fn accept(&mut self) -> Vec<Result<Attachment>> {
            vec![]
        }
    }
}

//! Many hosts at once. hsatop opens no connection: ssh, Slurm or any other command starts
//! `hsatop stream` on each host, and carries the lines of the [`protocol`] both ways.
//!
//! What a host sends is not trusted. One that is slow, silent or sends nonsense is unseen, and
//! holds up no other.

mod clock;
mod host;
mod hosts;
mod launcher;
pub mod protocol;
mod receiver;

pub use self::clock::time_of_day_ns;
pub use self::hosts::{Hosts, HostsConfig};
pub use self::launcher::{Launcher, SlurmJob};

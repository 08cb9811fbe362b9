//! `/proc/PID/status`. The procfs crate drops the fields that it does not know, such as a thread's
//! shadow stack, and gives none at all if one is not as it expects.

use std::io;

use super::Target;

/// The default has no fields.
#[derive(Clone, Debug, Default)]
pub struct Status(String);

impl Target {
    pub fn status(&self) -> io::Result<Status> {
        self.read_proc("status").map(Status)
    }

    pub fn thread_status(&self, tid: u32) -> io::Result<Status> {
        self.read_proc(&format!("task/{tid}/status")).map(Status)
    }
}

impl Status {
    #[cfg(test)]
    pub fn of(text: &str) -> Self {
        Self(text.to_owned())
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        let mut fields = self.0.lines().filter_map(|line| line.split_once(':'));
        fields.find_map(|(key, value)| (key == name).then(|| value.trim()))
    }

    /// Of a field such as `Uid`, or `NSpid`, which has an id for each pid namespace from ours in.
    pub fn numbers(&self, name: &str) -> impl Iterator<Item = u32> {
        let words = self.field(name).unwrap_or_default().split_whitespace();
        words.filter_map(|word| word.parse().ok())
    }

    /// `R`, `S`, `T` and so on.
    pub fn state(&self) -> Option<char> {
        self.field("State")?.chars().next()
    }

    /// 0 for none, 1 for strict and 2 for filters.
    pub fn seccomp_mode(&self) -> u32 {
        self.numbers("Seccomp").next().unwrap_or(0)
    }

    pub fn has_shadow_stack(&self) -> bool {
        let features = self.field("x86_Thread_features");
        features.is_some_and(|features| features.contains("shstk"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_another_field() {
        let status = Status::of("Name:\tSeccomp: 1\nSeccomp_filters:\t3\nNSpid:\t90\t7\n");
        assert_eq!(status.seccomp_mode(), 0);
        assert_eq!(status.numbers("NSpid").collect::<Vec<_>>(), [90, 7]);
    }
}

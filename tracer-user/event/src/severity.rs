//! Which ended processes are kept when there is no room for all.

use super::Exit;

/// How badly a process ended. Every cap gives up the least severe first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Succeeded,
    Unknown,
    Failed,
    Faulted,
}

impl Severity {
    pub fn of(exit: Option<Exit>, has_faulted: bool) -> Self {
        match exit {
            _ if has_faulted => Self::Faulted,
            Some(Exit::Code(0)) => Self::Succeeded,
            Some(_) => Self::Failed,
            None => Self::Unknown,
        }
    }

    pub fn is_failure(self) -> bool {
        self >= Self::Failed
    }
}

/// The places of `ended`, which is oldest first, in the order in which to give them up: the least
/// severe first, and of those the oldest. The first failure goes last, as it may explain the rest.
pub fn order_of_forgetting(ended: &[Severity]) -> Vec<usize> {
    let first_failure = ended.iter().position(|severity| severity.is_failure());
    let mut places: Vec<_> = (0..ended.len()).collect();
    places.sort_by_key(|&place| (Some(place) == first_failure, ended[place]));
    places
}

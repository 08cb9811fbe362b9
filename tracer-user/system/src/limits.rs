//! Our own limits on resources.

pub use rustix::process::Resource;
use rustix::process::{getrlimit, setrlimit};

/// Raises a soft limit to its hard one, which takes no privilege.
///
/// This is not done at the start, as a command that we launch would inherit it.
pub fn raise(resource: Resource) {
    let mut limit = getrlimit(resource);
    limit.current = limit.maximum;
    // Whatever then runs out says so.
    let _ = setrlimit(resource, limit);
}

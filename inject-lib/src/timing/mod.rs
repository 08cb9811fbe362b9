//! GPU times for packets and copies: lend a signal where there is none, and borrow the stamps of
//! one that the application supplied.

mod batch;
mod borrowed;
mod borrowers;
mod copies;
mod cost;
mod doorbell;
mod fast_path;
mod harvest;
mod lending;
mod reservations;
mod summary;
#[cfg(test)]
mod tests;
mod timer;

pub use self::batch::{Batch, Doorbell};
pub use self::borrowed::{Occasion, confirm, settle};
pub use self::copies::Copies;
pub use self::doorbell::before_doorbell;
pub use self::fast_path::time_usual_launch;
pub use self::harvest::Harvest;
pub use self::reservations::{forget_reservations, last_queue, last_queue_named, reserved};
pub use self::timer::Timer;

//! GPU times for packets and copies: lend a signal where there is none, and borrow the stamps of
//! one that the application supplied.

mod batch;
mod borrowed;
mod cells;
mod copies;
mod cost;
mod harvest;
mod lone;
mod reservations;

pub use self::batch::{Batch, Doorbell, before_doorbell, has_dispatch_body};
pub use self::borrowed::{Borrowed, Occasion, confirm, settle};
pub use self::cells::{Cells, Pins, prepare_ahead};
pub use self::copies::{Copies, Transfer};
pub use self::harvest::{Harvest, discard_all, give_up_on, give_up_on_all};
pub use self::lone::time_lone_dispatch;
pub use self::reservations::{forget_reservations, last_queue, reserved};

#[cfg(test)]
mod tests;

//! GPU times for packets and copies: lend a signal where there is none, and borrow the stamps of
//! one that the application supplied.

mod batch;
mod borrowed;
mod cells;
mod copies;
mod harvest;
mod reservations;

pub use self::batch::{Batch, before_doorbell, has_dispatch_body, read_packet};
pub use self::borrowed::{Borrowed, Occasion, settle};
pub use self::cells::{Cells, Pins, prepare_ahead};
pub use self::copies::{Copies, Transfer};
pub use self::harvest::{Harvest, discard_all, give_up_on, give_up_on_all};
pub use self::reservations::reserved;

#[cfg(test)]
mod tests;

//! `report` and `diff`: recordings folded whole, and what is then written of them.

mod diff;
mod json;
mod load;
mod opening;
mod text;

pub use self::diff::write_diff;
pub use self::json::write_json;
pub use self::load::{Report, fold};
pub(crate) use self::opening::write_paragraph;
pub use self::text::write_text;

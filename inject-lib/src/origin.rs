//! What a thread is in the middle of, which is the origin of the work that it submits.

use tracer_common::origin::{RawOrigin, SiteWord};

#[inline(always)]
pub fn of_copy(site: SiteWord) -> RawOrigin {
    RawOrigin {
        site,
        ..RawOrigin::default()
    }
}

/// To be asked once for each dispatch, in their order, whether or not it is captured.
#[inline(always)]
pub fn of_dispatch(site: SiteWord) -> RawOrigin {
    of_copy(site)
}

//! Ids for the stacks of one process that are read from outside.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};
use tracer_common::sites::SITE_IDS;

use hsatop_event::{Site, SiteId, StackFrame};

const MAX_SITES: usize = 4096;

#[derive(Default)]
pub(super) struct OutsideSites(FxHashSet<SiteId>);

impl OutsideSites {
    /// With the site itself the first time. `None` for an empty stack, or if there is no room.
    pub(super) fn id_of(
        &mut self,
        frames: Vec<StackFrame>,
        is_truncated: bool,
    ) -> Option<(SiteId, Option<Site>)> {
        let hash = FxBuildHasher.hash_one((&frames, is_truncated));
        let id = SiteId::new(hash % SITE_IDS).filter(|_| !frames.is_empty())?;
        if self.0.contains(&id) {
            return Some((id, None));
        }
        (self.0.len() < MAX_SITES).then(|| self.0.insert(id))?;
        Some((id, Some(Site::new(id, frames, is_truncated))))
    }
}

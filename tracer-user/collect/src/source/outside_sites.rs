//! Ids for the stacks of one process that are read from outside.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};
use tracer_common::sites::{MAX_SITES, SITE_IDS};

use hsatop_event::{Kind, Loss, Site, SiteId, StackFrame};

#[derive(Default)]
pub(super) struct OutsideSites(FxHashSet<SiteId>);

impl OutsideSites {
    /// With what must be told: the site itself the first time, or its loss if there is no room.
    pub(super) fn id_of(
        &mut self,
        frames: Vec<StackFrame>,
        is_truncated: bool,
    ) -> (Option<SiteId>, Option<Kind>) {
        let hash = FxBuildHasher.hash_one((&frames, is_truncated));
        match SiteId::new(hash % SITE_IDS).filter(|_| !frames.is_empty()) {
            Some(id) if !self.0.contains(&id) && self.0.len() == MAX_SITES => {
                (None, Some(Kind::Loss(Loss::new("sites", 1))))
            }
            Some(id) if self.0.insert(id) => {
                let site = Site::new(id, frames, is_truncated);
                (Some(id), Some(Kind::Site(site.into())))
            }
            known => (known, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_is_told_of_once_and_one_too_many_is_a_loss() {
        let mut sites = OutsideSites::default();
        let mut at = |line: usize| {
            let frame = StackFrame {
                line: Some(line as u32),
                ..StackFrame::default()
            };
            sites.id_of(vec![frame], false)
        };
        assert!((0..MAX_SITES).all(|line| matches!(at(line), (Some(_), Some(Kind::Site(_))))));
        assert!(matches!(at(0), (Some(_), None)));
        assert!(matches!(at(MAX_SITES), (None, Some(Kind::Loss(_)))));
    }
}

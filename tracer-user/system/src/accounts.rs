//! The machine's user database. A look-up may go to a directory server, and so can be slow.

#![expect(
    unsafe_code,
    reason = "only the C library knows where the accounts are"
)]

use std::ffi::{CStr, CString, OsStr, OsString, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{io, ptr};

use rustix::process::{Gid, Uid};

const MAX_ENTRY_BYTES: usize = 64 << 10;
/// Linux's `NGROUPS_MAX`.
const MAX_GROUPS: usize = 1 << 16;

#[derive(Clone, Debug)]
pub struct Account {
    pub name: OsString,
    pub gid: Gid,
    pub home: PathBuf,
}

impl Account {
    pub fn of(uid: Uid) -> Option<Self> {
        let (mut entry, mut found) = (MaybeUninit::<libc::passwd>::uninit(), ptr::null_mut());
        let mut texts = vec![0; MAX_ENTRY_BYTES];
        let (place, room) = (texts.as_mut_ptr(), texts.len());
        // SAFETY: each pointer is to memory of ours, of the stated size.
        unsafe { libc::getpwuid_r(uid.as_raw(), entry.as_mut_ptr(), place, room, &mut found) };
        // SAFETY: it is null, or points to `entry`, which has then been filled.
        let entry = unsafe { found.as_ref() }?;
        let text = |field: *const c_char| {
            // SAFETY: a field that is not null is a C string within `texts`.
            let field = (!field.is_null()).then(|| unsafe { CStr::from_ptr(field) });
            OsStr::from_bytes(field.unwrap_or_default().to_bytes()).to_owned()
        };
        Some(Self {
            name: text(entry.pw_name),
            gid: Gid::from_raw_unchecked(entry.pw_gid),
            home: text(entry.pw_dir).into(),
        })
    }

    /// `primary`, and the groups that list the account as a member.
    pub fn groups(&self, primary: Gid) -> io::Result<Vec<Gid>> {
        let name = CString::new(self.name.as_bytes())?;
        let (mut groups, mut count) = (vec![0; MAX_GROUPS], MAX_GROUPS as libc::c_int);
        let place = groups.as_mut_ptr();
        // SAFETY: the name is a C string, and there is room for `count` groups.
        if unsafe { libc::getgrouplist(name.as_ptr(), primary.as_raw(), place, &mut count) } < 0 {
            return Err(io::Error::other("it is in too many groups"));
        }
        groups.truncate(count as usize);
        Ok(groups.into_iter().map(Gid::from_raw_unchecked).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_has_an_account_and_an_unused_id_has_none() {
        let root = Account::of(Uid::ROOT).unwrap();
        assert_eq!((root.name.to_str(), root.gid), (Some("root"), Gid::ROOT));
        assert!(root.groups(Gid::ROOT).unwrap().contains(&Gid::ROOT));
        assert!(Account::of(Uid::from_raw(0x7fff_fff1)).is_none());
    }
}

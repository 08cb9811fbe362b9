//! Having HIP give each kernel a signal of its own, for queues where none can be lent.
//!
//! HIP keeps one pointer to a tracer's callback, and asks that about each new command. On a yes it
//! gives each packet of the command a real signal, whose stamps we then borrow.

#![expect(unsafe_code, reason = "sets a variable of HIP's")]

use std::ffi::CStr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use tracer_common::record::{Limit, NONE};

use crate::loaded::{self, Object};
use crate::process::{self, Process};
use crate::sys;

const LIBRARY: &str = "libamdhip64";
/// It only stores its argument. There is no getter, so calling it could displace another tracer.
const SETTER: &CStr = c"hipRegisterTracerCallback";
/// A function that came with HIP 7.1. HIP 6 leaves the signals in a graph's stored packets after
/// the answer has turned to no. Each replay then completes signals that have since gone to other
/// work, and the job hangs or runs out of order. So an older HIP is never asked.
const SAFE_RELEASE_MARK: &CStr = c"hipStreamGetId";

const DOMAIN_GPU_OPERATIONS: u32 = 2;
const OPERATION_DISPATCH: u32 = 0;
/// HIP runs some copies, and every fill, as kernels.
const OPERATION_COPY: u32 = 1;

/// Zero is a yes. In any other domain that would have HIP call pointers that we never filled in.
extern "C" fn answer(domain: u32, operation: u32, _record: u64) -> i32 {
    let is_wanted = domain == DOMAIN_GPU_OPERATIONS
        && matches!(operation, OPERATION_DISPATCH | OPERATION_COPY)
        && process::timing().is_some_and(Process::capturing);
    if is_wanted { 0 } else { -1 }
}

fn ours() -> u64 {
    answer as *const () as u64
}

pub fn is_loaded() -> bool {
    loaded::any(|object| object.is_named(LIBRARY))
}

pub fn contains(address: u64) -> bool {
    loaded::any(|object| object.contains(address) && object.is_named(LIBRARY))
}

/// The callback's variable in each copy of HIP.
#[derive(Default)]
pub struct Tracer(Vec<u64>);

impl Tracer {
    /// HIP may be loaded after the runtime, but always before its first queue.
    pub fn find(&mut self) {
        self.0.clear();
        loaded::for_each(|object| self.0.extend(variable_of(object)));
    }

    /// Says why HIP cannot be asked, if it takes a tracer at all.
    pub fn report_unknown(&self, process: &Process) {
        let has_setter = |it: &Object| it.is_named(LIBRARY) && it.symbol(SETTER).is_some();
        if loaded::any(|it| has_setter(it) && it.symbol(SAFE_RELEASE_MARK).is_none()) {
            process.report_limit(Limit::OldHip, NONE);
        } else if self.0.is_empty() && loaded::any(has_setter) {
            process.report_limit(Limit::UnknownHip, NONE);
        }
    }

    /// Takes the variable if it is free, or gives it back. True if HIP now asks us. It is for each
    /// pass, since roctracer overwrites the variable and leaves it null.
    pub fn set(&self, is_wanted: bool) -> bool {
        let (old, new) = if is_wanted { (0, ours()) } else { (ours(), 0) };
        // HIP may be unloaded at any time but while the loader lists it.
        let holds = |variable, value: u64| sys::holds(variable, value as u32) == Some(true);
        if self.0.iter().any(|&variable| holds(variable, old)) {
            loaded::for_each(|object| {
                if let Some(variable) = variable_of(object) {
                    // SAFETY: it is an aligned word of the object's writable data.
                    let _ =
                        unsafe { sys::word(variable) }.compare_exchange(old, new, SeqCst, Relaxed);
                }
            });
        }
        is_wanted && self.0.iter().any(|&variable| holds(variable, ours()))
    }
}

fn variable_of(object: &Object) -> Option<u64> {
    object.is_named(LIBRARY).then_some(())?;
    object.symbol(SAFE_RELEASE_MARK)?;
    let setter = object.symbol(SETTER)?;
    let read_word = |address| object.read(address).map(u64::from_le_bytes);
    let variable = stored_to(&object.read::<32>(setter)?, setter, read_word)?;
    (variable.is_multiple_of(8) && object.has(libc::PF_W, variable, 8)).then_some(variable)
}

/// Where the code at `start` stores its first argument, if that is all that it does.
fn stored_to(code: &[u8], start: u64, read_word: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    let (mut rest, mut rax, mut variable) = (code, None, None);
    loop {
        let relative = |distance: [u8; 4], rest: &[u8]| {
            let next = start + (code.len() - rest.len()) as u64;
            next.wrapping_add_signed(i32::from_le_bytes(distance).into())
        };
        rest = match *rest {
            // ret
            [0xc3, ..] => return variable,
            // endbr64; push %rbp; pop %rbp; mov %rsp, %rbp
            [0xf3, 0x0f, 0x1e, 0xfa, ref rest @ ..]
            | [0x55 | 0x5d, ref rest @ ..]
            | [0x48, 0x89, 0xe5, ref rest @ ..] => rest,
            // lea DISTANCE(%rip), %rax
            [0x48, 0x8d, 0x05, a, b, c, d, ref rest @ ..] => {
                rax = Some(relative([a, b, c, d], rest));
                rest
            }
            // mov DISTANCE(%rip), %rax
            [0x48, 0x8b, 0x05, a, b, c, d, ref rest @ ..] => {
                rax = read_word(relative([a, b, c, d], rest));
                rest
            }
            // mov or xchg %rdi, (%rax)
            [0x48, 0x89 | 0x87, 0x38, ref rest @ ..] if variable.is_none() => {
                variable = Some(rax?);
                rest
            }
            // mov or xchg %rdi, DISTANCE(%rip)
            [0x48, 0x89 | 0x87, 0x3d, a, b, c, d, ref rest @ ..] if variable.is_none() => {
                variable = Some(relative([a, b, c, d], rest));
                rest
            }
            _ => return None,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::stored_to;

    #[test]
    fn only_a_lone_store_of_the_argument_names_the_variable() {
        let decode = |code: &[u8]| stored_to(code, 0x1000, |address| Some(2 * address));
        let lea = [0x48, 0x8d, 0x05, 0x19, 0, 0, 0];
        let (store, ret) = ([0x48, 0x89, 0x38], [0xc3]);
        assert_eq!(decode(&[&lea[..], &store, &ret].concat()), Some(0x1020));
        let by_table = [0x48, 0x8b, 0x05, 0x19, 0, 0, 0];
        assert_eq!(
            decode(&[&by_table[..], &store, &ret].concat()),
            Some(0x2040)
        );
        let framed = [
            0x55, 0x48, 0x89, 0xe5, 0x48, 0x89, 0x3d, 0xf5, 0xff, 0xff, 0xff, 0x5d, 0xc3,
        ];
        assert_eq!(decode(&framed), Some(0x1000));

        let call = [0xe8, 0, 0, 0, 0];
        assert_eq!(decode(&[&lea[..], &store, &call, &ret].concat()), None);
        assert_eq!(decode(&[&lea[..], &store, &store, &ret].concat()), None);
        assert_eq!(decode(&[&store[..], &ret].concat()), None);
        assert_eq!(decode(&lea), None);
    }
}

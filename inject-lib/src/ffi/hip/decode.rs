//! Finding HIP's private variables by the x86-64 code that uses them.

use std::collections::BTreeMap;

/// The opcode of `testb`.
const TEST_BYTE: u8 = 0xf6;

/// Where the code at `start` stores its first argument, if that is all that it does.
pub fn stored_to(code: &[u8], start: u64, read_word: impl Fn(u64) -> Option<u64>) -> Option<u64> {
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

/// The one byte that the code at `start` tests for each of the bits in `masks`, one at a time,
/// among those that `is_candidate` accepts.
pub fn tested_for(
    masks: u8,
    code: &[u8],
    start: u64,
    is_candidate: impl Fn(u64) -> bool,
) -> Option<u64> {
    let mut tested = BTreeMap::<u64, u8>::new();
    for at in memchr::memchr_iter(TEST_BYTE, code) {
        let relative = |end: usize, distance| {
            (start + end as u64).wrapping_add_signed(i32::from_le_bytes(distance).into())
        };
        let (address, mask) = match (&code[..at], &code[at + 1..]) {
            // testb $MASK, DISTANCE(%rip)
            (_, &[0x05, a, b, c, d, mask, ..]) => (relative(at + 7, [a, b, c, d]), mask),
            // lea DISTANCE(%rip), %REGISTER; testb $MASK, (%REGISTER)
            (&[.., 0x48, 0x8d, loaded, a, b, c, d], &[register @ (0..=3 | 6 | 7), mask, ..])
                if loaded == register << 3 | 0x05 =>
            {
                (relative(at, [a, b, c, d]), mask)
            }
            _ => continue,
        };
        if mask.is_power_of_two() && is_candidate(address) {
            *tested.entry(address).or_default() |= mask;
        }
    }
    let mut matching = tested.iter().filter(|(_, seen)| *seen & masks == masks);
    let (&only, _) = matching.next()?;
    matching.next().is_none().then_some(only)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_single_store_of_the_argument_names_the_variable() {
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

    #[test]
    fn only_one_byte_that_is_tested_for_every_bit_is_named() {
        let find = |tests: &[(u64, u8)]| {
            let mut code = Vec::new();
            for (index, &(address, mask)) in tests.iter().enumerate() {
                let distance = (address as u32 - code.len() as u32 - 7).to_le_bytes();
                code.extend(match index % 2 {
                    0 => [&[0x48, 0x8d, 0x15][..], &distance, &[0xf6, 0x02, mask]].concat(),
                    _ => [&[0xf6, 0x05][..], &distance, &[mask]].concat(),
                });
            }
            tested_for(7, &code, 0, |address| address < 0x3000)
        };
        let all_bits = |address| [(address, 1), (address, 2), (address, 4)];
        assert_eq!(find(&all_bits(0x1000)), Some(0x1000));
        assert_eq!(find(&all_bits(0x3000)), None);
        assert_eq!(find(&[(0x1000, 1), (0x1000, 6), (0x2000, 2)]), None);
        assert_eq!(find(&[all_bits(0x1000), all_bits(0x2000)].concat()), None);
    }
}

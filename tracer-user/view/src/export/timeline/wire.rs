//! Protobuf, written straight into one buffer. Perfetto has three messages for each kernel, and
//! building them as prost's structs took most of an export's time.

const VARINT: u64 = 0;
const FIXED: u64 = 1;
const DELIMITED: u64 = 2;

#[derive(Default)]
pub struct Wire(pub Vec<u8>);

impl Wire {
    #[inline(always)]
    fn varint(&mut self, mut value: u64) {
        // Times take six bytes or more, which are quicker to write as one word.
        if (0x80..1 << 56).contains(&value) {
            let unused = 7 - value.ilog2() as usize / 7;
            let groups = (0..8).map(|group| (value >> (7 * group) & 0x7f) << (8 * group));
            let word = groups.sum::<u64>() | 0x80_8080_8080_8080 >> (8 * unused);
            self.0.extend_from_slice(&word.to_le_bytes());
            return self.0.truncate(self.0.len() - unused);
        }
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    #[inline(always)]
    pub fn number(&mut self, field: u64, value: u64) {
        self.varint(field << 3 | VARINT);
        self.varint(value);
    }

    /// A `fixed64`, or the bits of a `double`.
    #[inline(always)]
    pub fn fixed(&mut self, field: u64, value: u64) {
        self.varint(field << 3 | FIXED);
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    #[inline(always)]
    pub fn text(&mut self, field: u64, text: &str) {
        self.varint(field << 3 | DELIMITED);
        self.varint(text.len() as u64);
        self.0.extend_from_slice(text.as_bytes());
    }

    /// A message or a string, whose bytes `fill` writes.
    #[inline(always)]
    pub fn nested(&mut self, field: u64, fill: impl FnOnce(&mut Self)) {
        self.varint(field << 3 | DELIMITED);
        let place = self.0.len();
        self.0.push(0);
        fill(self);
        match self.0.len() - place - 1 {
            length @ ..0x80 => self.0[place] = length as u8,
            length => self.widen(place, length),
        }
    }

    #[inline(never)]
    fn widen(&mut self, place: usize, length: usize) {
        let mut prefix = Self::default();
        prefix.varint(length as u64);
        self.0.splice(place..=place, prefix.0);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use prost::Message;

    use super::*;

    #[derive(Message, PartialEq)]
    struct Sample {
        #[prost(uint64, tag = "8")]
        number: u64,
        #[prost(fixed64, tag = "47")]
        fixed: u64,
        #[prost(string, tag = "22")]
        text: String,
        #[prost(message, optional, boxed, tag = "60")]
        inner: Option<Box<Sample>>,
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn prost_reads_back_what_was_written(number: u64, fixed: u64, length in 0..20_000_usize) {
            let number = number >> (fixed % 64);
            let (text, mut wire) = ("é".repeat(length >> (number % 12)), Wire::default());
            wire.nested(60, |inner| {
                inner.text(22, &text);
                inner.fixed(47, fixed);
            });
            wire.number(8, number);
            let inner = Some(Box::new(Sample { fixed, text, ..Sample::default() }));
            prop_assert_eq!(Sample::decode(&*wire.0), Ok(Sample { number, inner, ..Sample::default() }));
        }
    }
}

//! The rows of one row group, by column.

use parquet::data_type::ByteArray;
use rustc_hash::FxHashMap;

use hsatop_event::description::{EventRow, NumberColumn, TextColumn};

pub const MAX_ROWS: usize = 1 << 16;
const MAX_TEXT_BYTES: usize = 32 << 20;

/// The values that are present.
pub struct ColumnValues<T> {
    pub values: Vec<T>,
    /// For each row, whether it has one. Empty if none has ever had.
    pub present: Vec<i16>,
}

impl<T> Default for ColumnValues<T> {
    fn default() -> Self {
        Self {
            values: Vec::new(),
            present: Vec::new(),
        }
    }
}

impl<T> ColumnValues<T> {
    #[inline]
    fn set(&mut self, row: usize, value: T) {
        if self.present.is_empty() {
            self.present = vec![0; MAX_ROWS];
        }
        self.present[row] = 1;
        self.values.push(value);
    }

    fn clear(&mut self) {
        self.values.clear();
        self.present.fill(0);
    }
}

pub struct Rows {
    pub count: usize,
    pub numbers: [ColumnValues<i64>; NumberColumn::NAMES.len()],
    /// Places in `words`, so that a long name is held once, however many rows have it.
    pub texts: [ColumnValues<u32>; TextColumn::NAMES.len()],
    pub words: Vec<ByteArray>,
    places: FxHashMap<Box<str>, u32>,
    text_bytes: usize,
}

impl Default for Rows {
    fn default() -> Self {
        Self {
            count: 0,
            numbers: std::array::from_fn(|_| ColumnValues::default()),
            texts: Default::default(),
            words: Vec::new(),
            places: FxHashMap::default(),
            text_bytes: 0,
        }
    }
}

impl Rows {
    pub fn is_full(&self) -> bool {
        self.count == MAX_ROWS || self.text_bytes > MAX_TEXT_BYTES
    }

    /// It keeps its room.
    pub fn clear(&mut self) {
        self.numbers.iter_mut().for_each(ColumnValues::clear);
        self.texts.iter_mut().for_each(ColumnValues::clear);
        self.words.clear();
        self.places.clear();
        (self.count, self.text_bytes) = (0, 0);
    }
}

impl EventRow for Rows {
    #[inline]
    fn text(&mut self, column: TextColumn, text: &str) {
        // Most columns repeat the row before, and comparing is quicker than hashing.
        let before = self.texts[column as usize].values.last().copied();
        let same = before.filter(|&place| self.words[place as usize].data() == text.as_bytes());
        let known = same.or_else(|| self.places.get(text).copied());
        let place = known.unwrap_or_else(|| {
            self.text_bytes += text.len();
            self.places.insert(text.into(), self.words.len() as u32);
            self.words.push(text.into());
            self.words.len() as u32 - 1
        });
        self.texts[column as usize].set(self.count, place);
    }

    #[inline]
    fn number(&mut self, column: NumberColumn, value: u64) {
        self.numbers[column as usize].set(self.count, value as i64);
    }
}

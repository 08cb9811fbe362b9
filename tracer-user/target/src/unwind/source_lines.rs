//! The file and line of an address, and the functions that were inlined there, from DWARF.
//!
//! The usual crate for this follows a file's nesting by recursion, and indexes whatever the file
//! claims. A target's file is not trusted, so this keeps little, and gives up on a slow one.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gimli::{
    AttributeValue, DebugInfoOffset, DebuggingInformationEntry, DwarfSections, EndianSlice,
    LittleEndian, RangeIter, SectionId, UnitRef,
};
use object::LittleEndian as LE;
use object::elf::SHF_COMPRESSED;

use super::binary::readable;
use crate::{ElfReader, ElfSource};

const MAX_RANGES: usize = 1 << 22;
const MAX_INLINED: usize = 32;
const MAX_TEXT_BYTES: usize = 2048;
/// For the index, and for each address.
const PATIENCE: Duration = Duration::from_secs(5);

const SECTIONS: [SectionId; 9] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

pub type FileLine = (Arc<str>, u32);

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Unit<'a, 'b> = UnitRef<'a, Bytes<'b>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct SourcePlace {
    /// The function that it is in, if that was inlined.
    pub(super) inlined: Option<Arc<str>>,
    pub(super) file: Option<Arc<str>>,
    pub(super) line: Option<u32>,
}

pub struct SourceLines {
    sections: DwarfSections<Vec<u8>>,
    /// The addresses of each unit, by their start.
    units: Vec<(Range<u64>, DebugInfoOffset)>,
    is_too_slow: AtomicBool,
    pub(super) bytes: u64,
}

impl SourceLines {
    /// `None` if the file has none, if they are compressed, or if they need more than `room` bytes.
    pub fn read(file: &dyn ElfSource, room: u64) -> Option<Self> {
        let elf = ElfReader::new(file).ok()?;
        let headers = elf.sections_named(SECTIONS.map(SectionId::name)).ok()?;
        let sizes = headers.iter().flatten().map(|it| it.sh_size.get(LE));
        let bytes = sizes.fold(0, u64::saturating_add);
        let is_compressed = (headers.iter().flatten())
            .any(|it| it.sh_flags.get(LE) & u64::from(SHF_COMPRESSED) != 0);
        (bytes != 0 && bytes <= room && !is_compressed).then_some(())?;
        let load = |id| {
            let header = SECTIONS.iter().zip(&headers).find(|(it, _)| **it == id);
            match header.and_then(|(_, header)| header.as_ref()) {
                Some(it) => file.read_range(it.sh_offset.get(LE), it.sh_size.get(LE)),
                None => Ok(Vec::new()),
            }
        };
        let mut lines = Self {
            sections: DwarfSections::load(load).ok()?,
            units: Vec::new(),
            is_too_slow: AtomicBool::new(false),
            bytes,
        };
        lines.units = lines.index(Instant::now() + PATIENCE);
        Some(lines)
    }

    fn dwarf(&self) -> gimli::Dwarf<Bytes<'_>> {
        (self.sections).borrow(|section| EndianSlice::new(section, LittleEndian))
    }

    fn index(&self, deadline: Instant) -> Vec<(Range<u64>, DebugInfoOffset)> {
        let (dwarf, mut units) = (self.dwarf(), Vec::new());
        let mut headers = dwarf.units();
        while let Ok(Some(header)) = headers.next()
            && Instant::now() < deadline
        {
            if let Some(offset) = header.debug_info_offset()
                && let Ok(unit) = dwarf.unit(header)
            {
                let ranges = each_range(dwarf.unit_ranges(&unit)).take(MAX_RANGES - units.len());
                units.extend(ranges.map(|range| (range, offset)));
            }
        }
        units.sort_unstable_by_key(|(range, _)| range.start);
        units
    }

    /// For a link-time address, the innermost first. The last is in the function that has the symbol.
    pub(super) fn at(&self, address: u64) -> Vec<SourcePlace> {
        if self.is_too_slow.load(Relaxed) {
            return Vec::new();
        }
        let deadline = Instant::now() + PATIENCE;
        let places = self.look_up(address, deadline);
        if Instant::now() >= deadline {
            self.is_too_slow.store(true, Relaxed);
        }
        places.unwrap_or_default()
    }

    fn unit_of<'a>(
        &self,
        dwarf: &gimli::Dwarf<Bytes<'a>>,
        address: u64,
    ) -> Option<gimli::Unit<Bytes<'a>>> {
        let after = self.units.partition_point(|it| it.0.start <= address);
        let (_, offset) = (self.units[..after].last()).filter(|it| it.0.contains(&address))?;
        dwarf.unit(dwarf.unit_header(*offset).ok()?).ok()
    }

    /// For each of one function's addresses, in rising order: its line, and for inlined code the
    /// function's own line. This takes one pass, where [`Self::at`] would take one for each.
    pub fn of_function(&self, addresses: &[u64]) -> Option<Vec<[Option<FileLine>; 2]>> {
        let (dwarf, deadline) = (self.dwarf(), Instant::now() + PATIENCE);
        let unit = self.unit_of(&dwarf, *addresses.first()?)?;
        let unit = unit.unit_ref(&dwarf);
        let mut found = vec![[None; 2]; addresses.len()];
        let mut note = |which: usize, range: Range<u64>, place: (u64, u64)| {
            let [start, end] =
                [range.start, range.end].map(|it| addresses.partition_point(|&at| at < it));
            for places in found.iter_mut().take(end).skip(start) {
                places[which].get_or_insert(place);
            }
            (Instant::now() < deadline).then_some(())
        };
        for (range, place) in rows(unit, deadline) {
            note(0, range, place)?;
        }
        // A call comes before those within it, so the outermost is the first.
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs().ok()? {
            (Instant::now() < deadline).then_some(())?;
            if entry.tag() == gimli::DW_TAG_inlined_subroutine {
                each_range(unit.die_ranges(entry))
                    .try_for_each(|range| note(1, range, call_site(entry)))?;
            }
        }
        let mut paths = HashMap::new();
        let mut named = |place: Option<(u64, u64)>| {
            let (file, line) = place.filter(|it| it.1 != 0)?;
            let path = paths.entry(file).or_insert_with(|| path(unit, file));
            path.clone().zip(line.try_into().ok())
        };
        Some(
            found
                .into_iter()
                .map(|places| places.map(&mut named))
                .collect(),
        )
    }

    fn look_up(&self, address: u64, deadline: Instant) -> Option<Vec<SourcePlace>> {
        let dwarf = self.dwarf();
        let unit = self.unit_of(&dwarf, address)?;
        let unit = unit.unit_ref(&dwarf);
        let (_, (mut file, mut line)) = rows(unit, deadline).find(|it| it.0.contains(&address))?;
        let mut places = Vec::new();
        let mut add = |inlined, file, line| {
            places.push(SourcePlace {
                inlined,
                file: path(unit, file),
                line: u32::try_from(line).ok().filter(|&line| line != 0),
            });
        };
        for call in inlined_at(unit, address, deadline)?.iter().rev() {
            add(Some(name_of(unit, call).unwrap_or("?".into())), file, line);
            (file, line) = call_site(call);
        }
        add(None, file, line);
        Some(places)
    }
}

/// A linker leaves code that it has dropped at address zero.
fn each_range(ranges: gimli::Result<RangeIter<Bytes<'_>>>) -> impl Iterator<Item = Range<u64>> {
    let mut ranges = ranges.unwrap_or_default();
    let all = std::iter::from_fn(move || ranges.next().ok()?).take(MAX_RANGES);
    all.filter(|it| it.begin != 0).map(|it| it.begin..it.end)
}

/// The addresses of each row, with the number of its file and its line.
fn rows(unit: Unit, deadline: Instant) -> impl Iterator<Item = (Range<u64>, (u64, u64))> {
    let mut rows = unit.line_program.clone().map(|program| program.rows());
    let (mut earlier, mut is_dropped) = (None, false);
    let all = (0_u64..).map_while(move |count| {
        (count % 4096 != 0 || Instant::now() < deadline).then_some(())?;
        let (_, row) = rows.as_mut()?.next_row().ok()??;
        if earlier.is_none() {
            is_dropped = row.address() == 0;
        }
        let place = (row.file_index(), row.line().map_or(0, u64::from));
        let next = (!row.end_sequence()).then_some((row.address(), place));
        let ended = std::mem::replace(&mut earlier, next).filter(|_| !is_dropped);
        Some(ended.map(|(start, place)| (start..row.address(), place)))
    });
    all.flatten()
}

fn call_site(call: &DebuggingInformationEntry<Bytes>) -> (u64, u64) {
    let number = |name| call.attr(name).and_then(|it| it.raw_value().udata_value());
    (
        number(gimli::DW_AT_call_file).unwrap_or(u64::MAX),
        number(gimli::DW_AT_call_line).unwrap_or(0),
    )
}

/// The inlined calls that cover the address, the outermost first.
fn inlined_at<'a>(
    unit: Unit<'_, 'a>,
    address: u64,
    deadline: Instant,
) -> Option<Vec<DebuggingInformationEntry<Bytes<'a>>>> {
    let (mut entries, mut calls) = (unit.entries_raw(None).ok()?, Vec::new());
    // The depth of the function that has the address, and of another that is being passed over.
    let (mut within, mut passing) = (None, None);
    while !entries.is_empty() && calls.len() < MAX_INLINED && Instant::now() < deadline {
        let (offset, depth) = (entries.next_offset(), entries.next_depth());
        if within.is_some_and(|within| depth <= within) {
            break;
        }
        passing = passing.filter(|&passing| depth > passing);
        let Some(abbreviation) = entries.read_abbreviation().ok()? else {
            continue;
        };
        entries.skip_attributes(abbreviation.attributes()).ok()?;
        let is_call = abbreviation.tag() == gimli::DW_TAG_inlined_subroutine;
        let is_function = abbreviation.tag() == gimli::DW_TAG_subprogram;
        // A lambda is described inside the function that defines it, and its code is elsewhere.
        if is_function && abbreviation.has_children() || is_call && passing.is_none() {
            let entry = unit.entry(offset).ok()?;
            if !each_range(unit.die_ranges(&entry)).any(|it| it.contains(&address)) {
                passing = passing.or(Some(depth));
            } else if is_call {
                calls.push(entry);
            } else {
                (within, passing) = (Some(depth), None);
            }
        }
    }
    Some(calls)
}

/// An inlined call refers to its function, and that perhaps to a declaration.
fn name_of<'a>(
    unit: Unit<'_, 'a>,
    call: &DebuggingInformationEntry<Bytes<'a>>,
) -> Option<Arc<str>> {
    let mut entry = call.clone();
    for _ in 0..4 {
        let either = |names: [_; 2]| names.into_iter().find_map(|name| entry.attr_value(name));
        if let Some(name) = either([gimli::DW_AT_linkage_name, gimli::DW_AT_name]) {
            return Some(readable(&text(unit, name)?).into());
        }
        let origin = either([gimli::DW_AT_abstract_origin, gimli::DW_AT_specification])?;
        let AttributeValue::UnitRef(offset) = origin else {
            return None;
        };
        entry = unit.entry(offset).ok()?;
    }
    None
}

fn path(unit: Unit, number: u64) -> Option<Arc<str>> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(number)?;
    let name = text(unit, file.path_name())?;
    Some(match file.directory(header).and_then(|it| text(unit, it)) {
        Some(directory) if !name.starts_with('/') => format!("{directory}/{name}").into(),
        _ => name.into(),
    })
}

fn text<'a>(unit: Unit<'_, 'a>, value: AttributeValue<Bytes<'a>>) -> Option<String> {
    let bytes = unit.attr_string(value).ok()?.slice();
    Some(String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]).into_owned())
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    const SOURCE: &str = "volatile int seen;
static inline __attribute__((always_inline)) void inner(void) { seen = 1; }
void outer(void) { inner(); }
";

    /// A library's bytes, and the address of its `outer`.
    fn library(version: &str) -> (Vec<u8>, u64) {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("a.c"), SOURCE).unwrap();
        let mut gcc = Command::new("gcc");
        gcc.args([
            "-O2",
            "-fPIC",
            "-shared",
            "-nostdlib",
            "-fcf-protection=none",
            version,
            "a.c",
        ]);
        assert!(gcc.current_dir(&directory).status().unwrap().success());
        let path = directory.path().join("a.out");
        let exports = crate::Elf::read(&File::open(&path).unwrap()).unwrap();
        (
            std::fs::read(path).unwrap(),
            exports.symbol("outer").unwrap(),
        )
    }

    fn read(bytes: &[u8], room: u64) -> Option<SourceLines> {
        let mut file = tempfile::tempfile().unwrap();
        std::io::Write::write_all(&mut file, bytes).unwrap();
        SourceLines::read(&file, room)
    }

    #[test]
    fn an_inlined_call_has_both_its_lines_and_damage_gives_a_bounded_answer() {
        for version in ["-gdwarf-4", "-gdwarf-5"] {
            let (bytes, outer) = library(version);
            let lines = read(&bytes, u64::MAX).unwrap();
            let places = lines.at(outer);
            let brief = places.iter().map(|it| (it.inlined.as_deref(), it.line));
            assert_eq!(
                Vec::from_iter(brief),
                [(Some("inner"), Some(2)), (None, Some(3))]
            );
            assert!(places[0].file.as_ref().unwrap().ends_with("a.c"));
            assert!(read(&bytes, lines.bytes - 1).is_none());

            // The debug sections come after the code, and before the section headers.
            let damage =
                prop::collection::vec((bytes.len() - 3500..bytes.len(), any::<u8>()), 1..12);
            proptest!(test_support::seeded(), |(damage in damage)| {
                let mut bytes = bytes.clone();
                damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
                let places = read(&bytes, 1 << 20).map(|it| it.at(outer));
                prop_assert!(places.unwrap_or_default().len() <= MAX_INLINED + 1);
            });
        }
    }
}

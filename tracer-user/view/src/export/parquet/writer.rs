//! Encodes row groups.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use parquet::basic::{Compression, Encoding};
use parquet::column::writer::ColumnWriterImpl;
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::rows::{MAX_ROWS, Rows};
use crate::export::Output;
use crate::export::write_behind::WriteBehind;
use hsatop_event::description::{NumberColumn, TextColumn};

const TEXTS: &[&str] = TextColumn::NAMES;
const NUMBERS: &[&str] = NumberColumn::NAMES;
const BATCH_ROWS: usize = 1024;

static ABSENT: [i16; MAX_ROWS] = [0; _];

pub type GroupWriter = WriteBehind<Rows, anyhow::Error>;

pub fn start(out: Output) -> Result<GroupWriter> {
    let schema = Arc::new(parse_message_type(&schema())?);
    WriteBehind::start(
        SerializedFileWriter::new(out, schema, properties()).map_err(cause)?,
        |file, rows| {
            write_group(file, rows)
                .map(|()| rows.clear())
                .map_err(cause)
        },
        |file| Ok(file.into_inner().map_err(cause)?.flush()?),
    )
}

/// The library's wrapper would repeat the text of a failed write.
fn cause(error: ParquetError) -> anyhow::Error {
    match error {
        ParquetError::External(inner) => inner
            .downcast::<io::Error>()
            .map_or_else(anyhow::Error::from_boxed, |it| (*it).into()),
        own => own.into(),
    }
}

fn schema() -> String {
    let texts = TEXTS
        .iter()
        .map(|name| format!("optional binary {name} (STRING);"));
    let numbers = NUMBERS.iter().map(|&name| match name {
        "realtime" => format!("optional int64 {name} (TIMESTAMP(NANOS,true));"),
        _ => format!("optional int64 {name};"),
    });
    format!(
        "message events {{ {} }}",
        texts.chain(numbers).collect::<String>()
    )
}

/// A number is mostly like the one before it, and differences are quicker to find than a
/// dictionary's entries.
fn properties() -> Arc<WriterProperties> {
    let mut all = WriterProperties::builder()
        .set_compression(Compression::ZSTD(Default::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_data_page_row_count_limit(MAX_ROWS)
        .set_write_batch_size(1 << 13);
    for &name in NUMBERS {
        all = (all.set_column_dictionary_enabled(name.into(), false))
            .set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
    }
    // Every row group has nearly every text, so their least and greatest would let no reader skip it.
    for &name in TEXTS {
        all = all.set_column_statistics_enabled(name.into(), EnabledStatistics::None);
    }
    Arc::new(all.build())
}

fn write_group(file: &mut SerializedFileWriter<Output>, rows: &Rows) -> Result<(), ParquetError> {
    fn levels(present: &[i16], rows: usize) -> &[i16] {
        present.get(..rows).unwrap_or(&ABSENT[..rows])
    }
    let lacking = || ParquetError::General("the schema lacks a column".into());
    let mut group = file.next_row_group()?;
    for column in &rows.texts {
        let mut writer = group.next_column()?.ok_or_else(lacking)?;
        write_texts(
            writer.typed(),
            &column.values,
            levels(&column.present, rows.count),
            &rows.words,
        )?;
        writer.close()?;
    }
    for column in &rows.numbers {
        let mut writer = group.next_column()?.ok_or_else(lacking)?;
        let present = levels(&column.present, rows.count);
        (writer.typed::<Int64Type>()).write_batch(&column.values, Some(present), None)?;
        writer.close()?;
    }
    group.close().map(drop)
}

/// Copying a text counts a reference to it, so a batch keeps those that the next has too.
fn write_texts(
    writer: &mut ColumnWriterImpl<ByteArrayType>,
    places: &[u32],
    present: &[i16],
    words: &[ByteArray],
) -> Result<(), ParquetError> {
    let (mut batch, mut held) = (vec![ByteArray::new(); BATCH_ROWS], [u32::MAX; BATCH_ROWS]);
    let mut places = places.iter();
    for present in present.chunks(BATCH_ROWS) {
        let count = present.iter().filter(|&&it| it != 0).count();
        for ((text, held), &place) in batch[..count].iter_mut().zip(&mut held).zip(&mut places) {
            if std::mem::replace(held, place) != place {
                text.clone_from(&words[place as usize]);
            }
        }
        writer.write_batch(&batch[..count], Some(present), None)?;
    }
    Ok(())
}

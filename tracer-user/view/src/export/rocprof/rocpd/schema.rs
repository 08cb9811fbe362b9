//! Creates the tables and the views. No text from a recording is ever part of a statement.

use std::hash::{BuildHasher, RandomState};

use anyhow::Result;
use regex::{Captures, Regex};
use rusqlite::Connection;

/// Views in microseconds, each with the rows that it sums by name.
const TOPS: [(&str, &str); 2] = [
    ("top_kernels", "SELECT name, duration FROM kernels"),
    (
        "top",
        "SELECT name, duration FROM kernels UNION ALL SELECT name, duration FROM memory_copies \
         UNION ALL SELECT name, duration FROM regions",
    ),
];

/// Views in nanoseconds, likewise.
const SUMMARIES: [(&str, &str); 5] = [
    ("kernel_summary", "SELECT name, duration FROM kernels"),
    (
        "memory_copy_summary",
        "SELECT name, duration FROM memory_copies",
    ),
    (
        "hsa_api_summary",
        "SELECT name, duration FROM regions WHERE category LIKE 'HSA%'",
    ),
    (
        "hip_api_summary",
        "SELECT name, duration FROM regions WHERE category LIKE 'HIP%'",
    ),
    (
        "marker_summary",
        "SELECT name, duration FROM regions WHERE category LIKE 'MARKER%'",
    ),
];

pub struct Schema {
    guid: String,
}

impl Schema {
    pub fn create_tables(database: &Connection) -> Result<Self> {
        let random = RandomState::new();
        let hex = format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1));
        let guid = [
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..],
        ]
        .join("-");
        let tables = include_str!("tables.sql")
            .replace("@owned", "@id, nid INTEGER!, pid INTEGER!")
            .replace(
                "@id",
                &format!(r#"id INTEGER! PRIMARY KEY, guid TEXT DEFAULT "{guid}"!"#),
            )
            .replace("@extdata", r#"extdata JSONB DEFAULT "{}"!"#)
            .replace('!', " NOT NULL");
        let keys = |columns: &Captures| {
            let keys: Vec<_> = columns[1].split(' ').map(foreign_key).collect();
            keys.join(", ")
        };
        database.execute_batch(&Regex::new(r"@keys\(([\w ]+)\)")?.replace_all(&tables, keys))?;
        Ok(Self { guid })
    }

    /// Call once the tables are filled. Each takes the uuid as a suffix, so that databases can be
    /// merged, and leaves a view under its plain name.
    pub fn create_views(&self, database: &Connection) -> Result<()> {
        let uuid = format!("_{}", self.guid.replace('-', "_"));
        database.execute(
            "INSERT INTO rocpd_metadata (tag, value) VALUES ('uuid', ?), ('guid', ?), ('schema_version', '3.0.0'), \
             ('schema_version_major', '3'), ('schema_version_minor', '0'), ('schema_version_patch', '0')",
            [&uuid, &self.guid],
        )?;
        let mut listing =
            database.prepare("SELECT name FROM sqlite_schema WHERE name LIKE 'rocpd%'")?;
        let tables: Vec<String> = listing
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        for table in tables {
            database.execute_batch(&format!(
                "ALTER TABLE {table} RENAME TO {table}{uuid}; CREATE VIEW {table} AS SELECT * FROM {table}{uuid}"
            ))?;
        }

        let agent_columns = "${1}.absolute_index AS ${2}_abs_index, ${1}.logical_index AS ${2}_log_index, \
                             ${1}.type_index AS ${2}_type_index, ${1}.type AS ${2}_type";
        let views = Regex::new(r"@agent\((\w+), (\w+)\)")?
            .replace_all(include_str!("views.sql"), agent_columns);
        database.execute_batch(&views)?;
        let mut sums = (TOPS.map(top).into_iter()).chain(SUMMARIES.map(summary));
        Ok(sums.try_for_each(|view| database.execute_batch(&view))?)
    }
}

fn foreign_key(column: &str) -> String {
    let table = match column {
        "nid" => "info_node",
        "pid" => "info_process",
        "tid" => "info_thread",
        "agent_id" | "dst_agent_id" | "src_agent_id" => "info_agent",
        "queue_id" => "info_queue",
        "stream_id" => "info_stream",
        "pmc_id" => "info_pmc",
        "code_object_id" => "info_code_object",
        "kernel_id" => "info_kernel_symbol",
        "track_id" => "track",
        "event_id" => "event",
        _ => "string",
    };
    format!("FOREIGN KEY ({column}) REFERENCES rocpd_{table} (id) ON UPDATE CASCADE")
}

/// For so many rows. `into` is a table and its columns.
///
/// With `OR FAIL`, SQLite keeps no journal by which to undo the rows before one that is refused.
pub fn insert_statement(into: &str, rows: usize) -> String {
    let (table, columns) = into.split_once(" (").unwrap_or_default();
    let (constants, their_values) = constant_columns(table);
    let row = format!(
        "(?{}{their_values})",
        ",?".repeat(into.matches(',').count())
    );
    let (columns, rows) = (columns.trim_end_matches(')'), vec![row; rows].join(","));
    format!("INSERT OR FAIL INTO {table} ({columns}{constants}) VALUES {rows}")
}

/// The columns that have one value in every row of a table, and those values, each with a comma
/// before it. A file is of one node. An allocation has no stream, nor does a dispatch name its
/// code object, so those refer to a blank row.
fn constant_columns(table: &str) -> (&'static str, &'static str) {
    match table.strip_prefix("rocpd_") {
        None | Some("string" | "info_node" | "arg" | "pmc_event") => ("", ""),
        Some("event") => (", parent_stack_id", ", 0"),
        Some("info_kernel_symbol") => (", nid, code_object_id", ", 1, 0"),
        Some("memory_allocate") => (", nid, stream_id", ", 1, 0"),
        Some("info_pmc") => (
            ", nid, target_arch, component, value_type, is_constant",
            ", 1, 'GPU', 'rocm', 'ABS', 0",
        ),
        Some(_) => (", nid", ", 1"),
    }
}

const PERCENT: &str = "100.0 * sum(duration) / sum(sum(duration)) OVER ()";

fn top((view, rows): (&str, &str)) -> String {
    format!(
        "CREATE VIEW {view} AS SELECT name, count(*) AS total_calls, sum(duration) / 1e3 AS total_duration, \
         avg(duration) / 1e3 AS average, {PERCENT} AS percentage FROM ({rows}) GROUP BY name ORDER BY 3 DESC"
    )
}

fn summary((view, rows): (&str, &str)) -> String {
    let squares = "total(1.0 * duration * duration)";
    let variance = format!("max(0, {squares} - total(duration) * avg(duration)) / (count(*) - 1)");
    format!(
        r#"CREATE VIEW {view} AS SELECT name, count(*) AS calls, sum(duration) AS "DURATION (nsec)",
           {squares} AS "SQR (nsec)", avg(duration) AS "AVERAGE (nsec)", {PERCENT} AS "PERCENT (INC)",
           min(duration) AS "MIN (nsec)", max(duration) AS "MAX (nsec)", {variance} AS VARIANCE,
           sqrt({variance}) AS STD_DEV FROM ({rows}) GROUP BY name ORDER BY 3 DESC"#
    )
}

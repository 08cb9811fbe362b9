//! Inserts rows of integers many to a statement, as starting one costs SQLite more than a row does.

use anyhow::Result;
use rusqlite::{Connection, params_from_iter};

use super::schema::insert_statement;

const ROWS: usize = 64;

pub struct RowBatch<const COLUMNS: usize> {
    /// A table and its columns.
    into: &'static str,
    statement: String,
    rows: Vec<[i64; COLUMNS]>,
}

impl<const COLUMNS: usize> RowBatch<COLUMNS> {
    pub fn new(into: &'static str) -> Self {
        Self {
            into,
            statement: insert_statement(into, ROWS),
            rows: Vec::with_capacity(ROWS),
        }
    }

    pub fn push(&mut self, database: &Connection, row: [i64; COLUMNS]) -> Result<()> {
        self.rows.push(row);
        if self.rows.len() == ROWS {
            let mut statement = database.prepare_cached(&self.statement)?;
            statement.execute(params_from_iter(self.rows.drain(..).flatten()))?;
        }
        Ok(())
    }

    pub fn finish(self, database: &Connection) -> Result<()> {
        if !self.rows.is_empty() {
            let statement = insert_statement(self.into, self.rows.len());
            database.execute(
                &statement,
                params_from_iter(self.rows.into_iter().flatten()),
            )?;
        }
        Ok(())
    }
}

//! Inserts the rows of dispatches on a thread of its own, and many to a statement, as starting one
//! costs SQLite more than a row does.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use rusqlite::{Connection, params_from_iter};

use super::EVENT;
use super::schema::insert_statement;
use crate::export::write_behind::WriteBehind;

const DISPATCH: &str = "rocpd_kernel_dispatch (id, dispatch_id, event_id, pid, tid, agent_id, kernel_id, \
    queue_id, start, end, private_segment_size, group_segment_size, workgroup_size_x, workgroup_size_y, \
    workgroup_size_z, grid_size_x, grid_size_y, grid_size_z, stream_id, region_name_id)";

const STATEMENT_ROWS: usize = 64;
const BATCH_ROWS: usize = 64 * STATEMENT_ROWS;

#[derive(Clone)]
pub struct SharedDatabase(Arc<Mutex<Connection>>);

impl SharedDatabase {
    pub fn new(database: Connection) -> Self {
        Self(Arc::new(Mutex::new(database)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Connection> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
struct Batch {
    dispatches: Vec<[i64; 20]>,
    events: Vec<[i64; 4]>,
}

pub struct DispatchWriter {
    batch: Batch,
    thread: WriteBehind<Batch, anyhow::Error>,
}

impl DispatchWriter {
    pub fn start(database: SharedDatabase) -> Result<Self> {
        let write = |database: &mut SharedDatabase, batch: &mut Batch| {
            let database = database.lock();
            insert(&database, EVENT, &mut batch.events)?;
            insert(&database, DISPATCH, &mut batch.dispatches)
        };
        Ok(Self {
            batch: Batch::default(),
            thread: WriteBehind::start(database, write, |_| Ok(()))?,
        })
    }

    /// The values are those of the columns in [`DISPATCH`] and [`EVENT`].
    pub fn push(&mut self, dispatch: [i64; 20], event: [i64; 4]) -> Result<()> {
        self.batch.dispatches.push(dispatch);
        self.batch.events.push(event);
        if self.batch.events.len() == BATCH_ROWS {
            self.thread.exchange(&mut self.batch)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.thread.exchange(&mut self.batch)?;
        self.thread.finish()
    }
}

/// Leaves `rows` empty.
fn insert<const COLUMNS: usize>(
    database: &Connection,
    into: &str,
    rows: &mut Vec<[i64; COLUMNS]>,
) -> Result<()> {
    let (whole, rest) = rows.split_at(rows.len() - rows.len() % STATEMENT_ROWS);
    for (rows, at_once) in [(whole, STATEMENT_ROWS), (rest, 1)] {
        let mut statement = database.prepare_cached(&insert_statement(into, at_once))?;
        for rows in rows.chunks(at_once) {
            statement.execute(params_from_iter(rows.as_flattened()))?;
        }
    }
    rows.clear();
    Ok(())
}

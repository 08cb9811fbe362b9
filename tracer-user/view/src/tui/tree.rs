//! The process table as a tree under each launcher.

use std::collections::BTreeMap;

use crate::table::{Cell, Format, Row, Table, Tone, row_id};
use hsatop_event::Pid;
use hsatop_model::snapshot::Process;

#[derive(Default)]
struct Node {
    comm: String,
    /// More than one if the pid was reused; none for a process without a runtime.
    rows: Vec<Row>,
    children: BTreeMap<Pid, Node>,
}

/// Rearranges a table whose rows are `processes`, and adds a row for each launcher.
pub fn arrange(table: &mut Table, processes: &[&Process]) {
    let mut root = Node::default();
    for (row, process) in std::mem::take(&mut table.rows).into_iter().zip(processes) {
        let mut node = &mut root;
        for ancestor in process.identity.ancestors.iter().rev() {
            node = node.children.entry(ancestor.pid).or_default();
            node.comm.clone_from(&ancestor.comm);
        }
        node.children.entry(process.pid).or_default().rows.push(row);
    }
    let Some(column) = table.columns.iter().position(|c| c.format == Format::Name) else {
        return;
    };
    table.cut_at_end();
    for (pid, node) in root.children {
        let (pid, node) = nearest_shared(pid, node);
        add(table, column, pid, node, ("", ""));
    }
}

/// Skips the line of ancestors that only leads to the launcher.
fn nearest_shared(mut pid: Pid, mut node: Node) -> (Pid, Node) {
    while node.rows.is_empty()
        && node.children.len() == 1
        && let Some(child) = node.children.first_entry()
        && child.get().rows.is_empty()
    {
        (pid, node) = child.remove_entry();
    }
    (pid, node)
}

/// `lines` go before the node's own name, and before those of its children.
fn add(table: &mut Table, column: usize, pid: Pid, mut node: Node, lines: (&str, &str)) {
    if node.rows.is_empty() {
        let mut cells = vec![Cell::blank(); table.columns.len()];
        cells[0] = Cell::id(pid).tone(Tone::Quiet);
        cells[column] = Cell::text(&node.comm).tone(Tone::Quiet);
        node.rows.push(Row {
            id: row_id(pid),
            cells,
            ..Row::default()
        });
    }
    for mut row in node.rows {
        row.cells[column].text.insert_str(0, lines.0);
        table.rows.push(row);
    }
    let last = node.children.keys().next_back().copied();
    for (pid, child) in node.children {
        let (branch, trunk) = if Some(pid) == last {
            ("└ ", "  ")
        } else {
            ("├ ", "│ ")
        };
        let (own, below) = (
            format!("{}{branch}", lines.1),
            format!("{}{trunk}", lines.1),
        );
        add(table, column, pid, child, (&own, &below));
    }
}

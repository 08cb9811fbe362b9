//! What `hsatop stacks` prints.

use std::collections::BTreeSet;
use std::io::{self, Write};

use hsatop_event::hostlist::fold_hosts;
use hsatop_event::text::{self, counted, printable};
use hsatop_event::{ProcessStacks, StackFrame};
use hsatop_model::folding::{FoldedStack, FoldedThread};

const MAX_NAMED: usize = 4;

pub fn write(
    out: &mut impl Write,
    processes: &[ProcessStacks],
    stacks: &[FoldedStack],
) -> io::Result<()> {
    let mut line = |text: &str| writeln!(out, "{}", printable(text));
    for process in processes {
        let facts = [
            Some(process.comm.clone()).filter(|comm| !comm.is_empty()),
            process.rank.map(|rank| match process.child_of {
                Some(_) => format!("child of rank {rank}"),
                None => format!("rank {rank}"),
            }),
            process.python.as_ref().map(|it| format!("Python {it}")),
            Some(counted(process.threads.len() as u64, "thread")),
        ];
        let facts: Vec<_> = facts.into_iter().flatten().collect();
        let on = process.host.as_ref().map(|host| format!(" on {host}"));
        line(&format!(
            "Process {}{}: {}",
            process.pid,
            on.unwrap_or_default(),
            facts.join(", ")
        ))?;
        for notice in &process.notices {
            line(&format!("  {}", notice.text))?;
        }
    }
    for stack in stacks {
        let own = hsatop_event::user_frame(&stack.frames);
        line("")?;
        line(&heading(&stack.threads))?;
        for frame in &stack.frames {
            let is_own = own.is_some_and(|own| std::ptr::eq(own, frame));
            let mark = if is_own { '>' } else { ' ' };
            line(&format!("  {mark} {}", in_full(frame)))?;
        }
        if stack.frames.is_empty() {
            line("    (its stack could not be read)")?;
        } else if stack.truncated {
            line("    (the outer frames are missing)")?;
        }
    }
    Ok(())
}

/// `Ranks 0-2, 4: 4 threads (python), running`.
fn heading(threads: &[FoldedThread]) -> String {
    let ranks: Option<BTreeSet<_>> = threads.iter().map(|it| it.rank).collect();
    let processes: BTreeSet<_> = threads.iter().map(|it| (&it.host, it.pid)).collect();
    let pids: BTreeSet<_> = threads.iter().map(|it| it.pid).collect();
    let ranges = |numbers: BTreeSet<u32>| text::ranges(&Vec::from_iter(numbers));
    let plural = |count, ending| if count == 1 { "" } else { ending };
    let who = match ranks {
        Some(ranks) if threads.iter().all(|it| it.child_of.is_some()) => {
            format!(
                "Children of rank{} {}",
                plural(ranks.len(), "s"),
                ranges(ranks)
            )
        }
        // Two jobs have the same ranks.
        Some(ranks) if ranks.len() == processes.len() => {
            format!("Rank{} {}", plural(ranks.len(), "s"), ranges(ranks))
        }
        _ => format!("Process{} {}", plural(processes.len(), "es"), ranges(pids)),
    };
    let hosts: BTreeSet<_> = threads.iter().filter_map(|it| it.host.as_deref()).collect();
    let who = match hosts.is_empty() {
        true => who,
        false => format!("{who} on {}", fold_hosts(hosts)),
    };
    let which = match threads {
        [only] => format!("thread {}", only.tid),
        _ => counted(threads.len() as u64, "thread"),
    };
    let distinct = |of: fn(&FoldedThread) -> &str, separator| {
        let all: BTreeSet<_> = threads.iter().map(of).collect();
        let more = (all.len() > MAX_NAMED).then_some("…");
        Vec::from_iter(all.into_iter().take(MAX_NAMED).chain(more)).join(separator)
    };
    let (names, doing) = (
        distinct(|it| &it.comm, ", "),
        distinct(|it| &it.activity, " or "),
    );
    format!("{who}: {which} ({names}), {doing}")
}

/// With the whole path of its source.
fn in_full(frame: &StackFrame) -> String {
    let directory = frame.file.as_deref().and_then(|file| file.rsplit_once('/'));
    match directory {
        Some((directory, _)) => format!("{directory}/{frame}"),
        None => frame.to_string(),
    }
}

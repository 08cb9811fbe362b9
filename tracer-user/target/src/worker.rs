//! A thread for work that may never end.
//!
//! A stalled file server or a hung GPU driver can block any read of a process, even of its memory,
//! and such a read cannot be cancelled. So the owner of a [`Worker`] never joins its thread. It
//! takes the answers that are ready, and asks how long the thread has been busy.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use hsatop_system::clock::now_ns;

/// What a [`Worker`] does on its thread.
pub trait Service: Send + 'static {
    type Job: Send + 'static;
    type Answer: Send + 'static;

    fn serve(&mut self, job: Self::Job) -> Self::Answer;

    /// How long to wait for a job before calling [`Self::idle`].
    fn idle_after(&self) -> Duration {
        Duration::MAX
    }

    fn idle(&mut self) {}
}

/// Answers each job, in order. Dropping it leaves the thread to end when it can.
pub struct Worker<Job, Answer> {
    jobs: Sender<Job>,
    answers: Receiver<Answer>,
    pending: usize,
    /// Zero while the thread waits for a job.
    busy_since_ns: Arc<AtomicU64>,
}

impl<Job: Send + 'static, Answer: Send + 'static> Worker<Job, Answer> {
    /// If no thread can be started, or if the service panics, jobs are dropped with no answer.
    pub fn start(name: &str, service: impl Service<Job = Job, Answer = Answer>) -> Self {
        let ((jobs, inbox), (outbox, answers)) = (mpsc::channel(), mpsc::channel());
        let busy_since_ns = Arc::new(AtomicU64::new(0));
        let shared = Arc::clone(&busy_since_ns);
        let run = move || run(service, &inbox, &outbox, &shared);
        drop(thread::Builder::new().name(name.to_owned()).spawn(run));
        Self {
            jobs,
            answers,
            pending: 0,
            busy_since_ns,
        }
    }

    pub fn send(&mut self, job: Job) {
        self.pending += usize::from(self.jobs.send(job).is_ok());
    }

    /// The number of jobs whose answers have not been taken.
    pub fn pending(&self) -> usize {
        self.pending
    }

    /// The next answer, if it is ready.
    pub fn try_answer(&mut self) -> Option<Answer> {
        self.answer_within(Duration::ZERO)
    }

    /// Does not wait if no job is pending.
    pub fn answer_within(&mut self, limit: Duration) -> Option<Answer> {
        if self.pending == 0 {
            return None;
        }
        let answer = self.answers.recv_timeout(limit);
        match answer {
            Ok(_) => self.pending -= 1,
            Err(RecvTimeoutError::Disconnected) => self.pending = 0,
            Err(RecvTimeoutError::Timeout) => {}
        }
        answer.ok()
    }

    /// How long the thread has been in one call of its service. Zero if it is in none.
    pub fn busy_for(&self) -> Duration {
        match self.busy_since_ns.load(Relaxed) {
            0 => Duration::ZERO,
            since_ns => Duration::from_nanos(now_ns().saturating_sub(since_ns)),
        }
    }
}

fn run<S: Service>(
    mut service: S,
    jobs: &Receiver<S::Job>,
    answers: &Sender<S::Answer>,
    busy_since_ns: &AtomicU64,
) {
    loop {
        let job = jobs.recv_timeout(service.idle_after());
        busy_since_ns.store(now_ns(), Relaxed);
        let answer = match job {
            Ok(job) => Some(service.serve(job)),
            Err(RecvTimeoutError::Timeout) => {
                service.idle();
                None
            }
            Err(RecvTimeoutError::Disconnected) => return,
        };
        busy_since_ns.store(0, Relaxed);
        if answer.is_some_and(|answer| answers.send(answer).is_err()) {
            return;
        }
    }
}

/// A worker with a single job, which has ended once none is [pending](Worker::pending).
pub type Task<T> = Worker<Box<dyn FnOnce() -> T + Send>, T>;

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl FnOnce() -> T + Send + 'static) -> Self {
        let mut task = Self::start("task", Closures(std::marker::PhantomData));
        task.send(Box::new(work));
        task
    }
}

struct Closures<T>(std::marker::PhantomData<T>);

impl<T: Send + 'static> Service for Closures<T> {
    type Job = Box<dyn FnOnce() -> T + Send>;
    type Answer = T;

    fn serve(&mut self, job: Self::Job) -> T {
        job()
    }
}

/// Runs `work`, and leaves it behind if it takes longer than `limit`.
pub fn with_deadline<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    Task::spawn(work).answer_within(limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_hangs_holds_up_later_jobs_and_not_the_owner() {
        let (release, released) = mpsc::channel::<u32>();
        let mut worker = Task::spawn(move || released.recv().unwrap());
        worker.send(Box::new(|| 2));
        while worker.busy_for().is_zero() {
            thread::yield_now();
        }
        assert_eq!((worker.try_answer(), worker.pending()), (None, 2));
        release.send(1).unwrap();
        let answers = [(); 3].map(|()| worker.answer_within(Duration::MAX));
        assert_eq!(answers, [Some(1), Some(2), None]);
        assert!(worker.busy_for().is_zero());
    }

    #[test]
    fn a_task_that_panics_ends_with_no_answer() {
        let mut task = Task::<u32>::spawn(|| panic!("on purpose"));
        assert_eq!(task.answer_within(Duration::MAX), None);
        assert_eq!(task.pending(), 0);
    }
}

//! Runs work that cannot be interrupted, and may never end, on a thread of its own.
//!
//! A thread cannot be killed, so one that overruns is abandoned: it gets the lowest scheduling
//! priority, and from then on uses only CPU time that nothing else wants.

use std::io;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::{Pid, setpriority_process};

use super::THREAD_STACK_BYTES;

/// The highest Unix nice value.
const LOWEST_PRIORITY: i32 = 19;

/// A thread that runs one piece of work. Dropping this handle does not stop it.
pub(crate) struct WorkerThread {
    thread: JoinHandle<()>,
    /// The kernel's id of the thread, which the thread sets when it starts.
    thread_id: Arc<OnceLock<Pid>>,
}

impl WorkerThread {
    /// Starts `work` on a new thread, with a stack that is large enough for schemas and rules.
    pub(crate) fn start(work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let thread_id = Arc::new(OnceLock::new());
        let own_id = thread_id.clone();
        let thread = std::thread::Builder::new()
            .name("worker".into())
            .stack_size(THREAD_STACK_BYTES)
            .spawn(move || {
                // Only Linux has a nice value for each thread. Elsewhere, lowering it would slow
                // down the whole process.
                #[cfg(target_os = "linux")]
                own_id.get_or_init(rustix::thread::gettid);
                work();
            })?;
        Ok(Self { thread, thread_id })
    }

    pub(crate) fn is_running(&self) -> bool {
        !self.thread.is_finished()
    }

    /// Abandons the work, by giving its thread the lowest priority.
    pub(crate) fn abandon(&self) {
        // The id of a thread that has ended may already belong to another.
        if let Some(thread_id) = self.thread_id.get()
            && self.is_running()
        {
            let _ = setpriority_process(Some(*thread_id), LOWEST_PRIORITY);
        }
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// Runs one piece of work after another on a [`WorkerThread`], since starting a thread takes longer
/// than most of them do. The thread ends when this is dropped.
#[derive(Default)]
pub(crate) struct ReusedWorker(Option<(WorkerThread, mpsc::Sender<Job>)>);

impl ReusedWorker {
    /// Blocks until `work` ends or `timeout` passes. Returns `None` if the work was abandoned,
    /// panicked or could not be started. The next piece then gets a new thread.
    pub(crate) fn run_with_timeout<T: Send + 'static>(
        &mut self,
        timeout: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (worker, jobs) = self.0.take().or_else(|| {
            let (jobs, queue) = mpsc::channel::<Job>();
            let worker = WorkerThread::start(|| queue.into_iter().for_each(|job| job()));
            Some((worker.ok()?, jobs))
        })?;
        let (sender, receiver) = mpsc::sync_channel(1);
        jobs.send(Box::new(move || drop(sender.send(work()))))
            .ok()?;
        let result = receiver.recv_timeout(timeout).ok();
        if result.is_some() {
            self.0 = Some((worker, jobs));
        } else {
            worker.abandon();
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_is_reused_until_its_work_overruns() {
        let mut worker = ReusedWorker::default();
        let thread_of = |worker: &mut ReusedWorker| {
            let id =
                worker.run_with_timeout(Duration::from_secs(60), || std::thread::current().id());
            id.unwrap()
        };
        let first = thread_of(&mut worker);
        assert_eq!(thread_of(&mut worker), first);
        let (_release, wait) = mpsc::channel::<()>();
        let stuck = worker.run_with_timeout(Duration::from_millis(1), move || wait.recv());
        assert!(stuck.is_none());
        assert_ne!(thread_of(&mut worker), first);
    }
}

//! The driver's state for this process, made when the runtime first opens a device.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, fs, io, process, ptr};

use gpusim_machine::gpu::Gpu;
use gpusim_machine::options::{self, Options};
use gpusim_machine::status::StatusFile;
use gpusim_machine::{DIRECTORY_VARIABLE, log};

use crate::device_files::DeviceFiles;
use crate::engine::{self, Queue, Shared};
use crate::events::Events;
use crate::memory::Memory;

static CURRENT: AtomicPtr<Driver> = AtomicPtr::new(ptr::null_mut());

pub struct Driver {
    pub gpus: Vec<Gpu>,
    pub options: Options,
    pub files: DeviceFiles,
    pub status: StatusFile,
    pub events: Events,
    /// The runtime has asked for its queues' errors to come as exceptions.
    pub is_runtime_enabled: AtomicBool,
    state: Mutex<State>,
    /// Threads waiting for `state`, which a busy engine would otherwise starve.
    callers: AtomicUsize,
}

pub struct State {
    pub memory: Memory,
    /// By KFD's queue id, which is also the slot of the doorbell.
    pub queues: BTreeMap<u8, Queue>,
    pub shared: Shared,
}

impl Driver {
    /// The runtime's first call comes under its own lock, so two threads never start a driver.
    #[expect(unsafe_code, reason = "a global that a forked child can forget")]
    pub fn get() -> &'static Self {
        extern "C" fn forget() {
            CURRENT.store(ptr::null_mut(), Release);
        }
        // SAFETY: the pointer is null, or to a Driver that is never freed.
        if let Some(driver) = unsafe { CURRENT.load(Acquire).as_ref() } {
            return driver;
        }
        let driver: &Self = Box::leak(Box::new(Self::new().unwrap_or_else(|error| fail(&error))));
        CURRENT.store(ptr::from_ref(driver).cast_mut(), Release);
        // SAFETY: the handler is one atomic store.
        unsafe { libc::pthread_atfork(None, None, Some(forget)) };
        engine::spawn("gpusim", move || engine::run(driver));
        driver
    }

    fn new() -> io::Result<Self> {
        let gpus = Gpu::load(&machine())?;
        let options = env::var(options::VARIABLE).unwrap_or_default();
        let options: Options = options.parse().map_err(io::Error::other)?;
        let name = format!(
            "processes/{:020}-{}",
            gpusim_machine::now_ns(),
            process::id()
        );
        let directory = machine().join(name);
        fs::create_dir(&directory)?;
        let log = log::Writer::create(&directory)?;
        let status = StatusFile::create(&directory)?;
        status.pid.store(process::id(), Relaxed);
        status.delay_ns.store(options.delay_ns, Relaxed);
        let files = DeviceFiles::new(&gpus)?;
        let state = State {
            memory: Memory::new(&files, &gpus)?,
            queues: BTreeMap::new(),
            shared: Shared::new(log, &directory, &gpus, &options),
        };
        Ok(Self {
            gpus,
            options,
            files,
            status,
            events: Events::default(),
            is_runtime_enabled: AtomicBool::new(false),
            state: Mutex::new(state),
            callers: AtomicUsize::new(0),
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.callers.fetch_add(1, Relaxed);
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.callers.fetch_sub(1, Relaxed);
        state
    }

    pub fn has_callers(&self) -> bool {
        self.callers.load(Relaxed) > 0
    }

    pub fn visible_gpus(&self) -> impl Iterator<Item = Gpu> {
        let only = self.options.only_gpu;
        self.gpus
            .iter()
            .copied()
            .filter(move |gpu| only.is_none_or(|only| only == gpu.index))
    }

    pub fn gpu(&self, gpu_id: u32) -> io::Result<Gpu> {
        self.visible_gpus()
            .find(|gpu| gpu.id() == gpu_id)
            .ok_or_else(|| errno(libc::EINVAL))
    }

    pub fn open_render_node(&self, minor: usize) -> io::Result<RawFd> {
        let gpu = self.visible_gpus().find(|gpu| gpu.render_minor() == minor);
        self.files
            .open_render_node(gpu.ok_or_else(|| errno(libc::ENOENT))?.index)
    }
}

pub fn machine() -> PathBuf {
    let unset = || {
        fail(&io::Error::other(format!(
            "{DIRECTORY_VARIABLE} names no machine"
        )))
    };
    env::var_os(DIRECTORY_VARIABLE).unwrap_or_else(unset).into()
}

pub fn errno(code: i32) -> io::Error {
    io::Error::from_raw_os_error(code)
}

/// For a failure of the simulator itself, which must not pass for the behaviour of a GPU.
pub fn fail(error: &io::Error) -> ! {
    eprintln!("gpusim: {error}");
    process::abort()
}

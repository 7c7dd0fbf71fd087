//! MPI, loaded at run time through the standard ABI of MPI 5, in which handles are fixed numbers.

use libloading::Library;
use std::ffi::{CStr, c_int};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

type Handle = usize;
type Result<T> = std::result::Result<T, String>;

const WORLD: Handle = 0x101;
const NO_INFO: Handle = 0x130;
const ERRORS_RETURN: Handle = 0x143;
const BYTE: Handle = 0x247;
const NO_RANK: c_int = -3;
const NO_GROUP: c_int = -32766;
const SAME_MACHINE: c_int = 221;
const ONE_THREAD_AT_A_TIME: c_int = 2048;
const LONGEST_ERROR: usize = 512;

const LIBRARY: &str = if cfg!(target_os = "macos") { "libmpi_abi.1.dylib" } else { "libmpi_abi.so.1" };

type Collective = unsafe extern "C" fn(*const u8, i64, Handle, *mut u8, i64, Handle, Handle) -> c_int;

macro_rules! functions {
    ($($field:ident $symbol:literal: $ty:ty,)*) => {
        struct Functions {
            $($field: $ty,)*
        }

        impl Functions {
            fn of(library: &'static Library) -> std::result::Result<Functions, libloading::Error> {
                // SAFETY: the standard gives each symbol this signature, and the library is never unloaded.
                unsafe { Ok(Functions { $($field: *library.get::<$ty>($symbol)?,)* }) }
            }
        }
    };
}

functions! {
    init "MPI_Init_thread": unsafe extern "C" fn(usize, usize, c_int, &mut c_int) -> c_int,
    finalize "MPI_Finalize": extern "C" fn() -> c_int,
    abort "MPI_Abort": extern "C" fn(Handle, c_int) -> c_int,
    set_handler "MPI_Comm_set_errhandler": extern "C" fn(Handle, Handle) -> c_int,
    explain "MPI_Error_string": extern "C" fn(c_int, &mut [u8; LONGEST_ERROR], &mut c_int) -> c_int,
    rank "MPI_Comm_rank": extern "C" fn(Handle, &mut c_int) -> c_int,
    size "MPI_Comm_size": extern "C" fn(Handle, &mut c_int) -> c_int,
    split "MPI_Comm_split": extern "C" fn(Handle, c_int, c_int, &mut Handle) -> c_int,
    split_by_type "MPI_Comm_split_type": extern "C" fn(Handle, c_int, c_int, Handle, &mut Handle) -> c_int,
    all_gather "MPI_Allgather_c": Collective,
    all_to_all "MPI_Alltoall_c": Collective,
    send_receive "MPI_Sendrecv_c":
        unsafe extern "C" fn(*const u8, i64, Handle, c_int, c_int, *mut u8, i64, Handle, c_int, c_int, Handle, usize) -> c_int,
}

/// This process's place in an MPI job.
pub struct Mpi {
    functions: Mutex<Functions>,
    pub rank: usize,
    pub size: usize,
    /// How many of the ranks are on this machine.
    pub neighbours: usize,
}

impl std::fmt::Debug for Mpi {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {} of {}", self.rank, self.size)
    }
}

/// Ranks that take part in a collective together.
#[derive(Clone, Copy)]
pub struct Group {
    handle: Handle,
    size: usize,
}

/// The library of the launcher that started this process comes first, since the two must match.
fn library_path() -> PathBuf {
    let parent = |process: &String| {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_string())
    };
    let beside = |process: String| {
        let program = std::fs::read_link(format!("/proc/{process}/exe")).ok()?;
        Some(program.parent()?.with_file_name("lib").join(LIBRARY)).filter(|path| path.exists())
    };
    let launchers = || std::iter::successors(parent(&"self".into()), parent).find_map(beside);
    std::env::var_os("CWISE_MPI_LIBRARY").map(PathBuf::from).or_else(launchers).unwrap_or(LIBRARY.into())
}

/// Asks the launcher to end a job that this process could not join. MPICH's would else let the other ranks wait for it.
pub fn abort_without_mpi() {
    let Some(launcher) = std::env::var("PMI_FD").ok().and_then(|number| number.parse().ok()) else { return };
    let request = b"cmd=abort exitcode=1\n";
    // SAFETY: this only reads the request, and fails if the number is not that of a socket.
    unsafe { libc::send(launcher, request.as_ptr().cast(), request.len(), 0) };
}

fn causes(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), causes)
}

impl Functions {
    fn check(&self, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let mut text = [0; LONGEST_ERROR];
        (self.explain)(code, &mut text, &mut 0);
        Err(format!(
            "MPI failed: {}",
            CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy()
        ))
    }
}

impl Mpi {
    /// Joins the job. A process does so at most once.
    pub fn start() -> Result<Mpi> {
        // SAFETY: the user asked for MPI, whose initialisers are as trusted as this program.
        let library = unsafe { Library::new(library_path()) };
        let functions = library.and_then(|library| Functions::of(Box::leak(Box::new(library))));
        let mpi = functions.map_err(|error| format!("cannot load MPI: {}", causes(&error)))?;
        // SAFETY: MPI may be given no command line.
        mpi.check(unsafe { (mpi.init)(0, 0, ONE_THREAD_AT_A_TIME, &mut 0) })?;
        let ([mut rank, mut size, mut neighbours], mut machine) = ([0; 3], 0);
        mpi.check((mpi.set_handler)(WORLD, ERRORS_RETURN))?;
        mpi.check((mpi.rank)(WORLD, &mut rank))?;
        mpi.check((mpi.size)(WORLD, &mut size))?;
        mpi.check((mpi.split_by_type)(WORLD, SAME_MACHINE, 0, NO_INFO, &mut machine))?;
        mpi.check((mpi.size)(machine, &mut neighbours))?;
        let [rank, size, neighbours] = [rank, size, neighbours].map(|number| number as usize);
        Ok(Mpi { functions: Mutex::new(mpi), rank, size, neighbours })
    }

    fn lock(&self) -> MutexGuard<'_, Functions> {
        self.functions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn world(&self) -> Group {
        Group { handle: WORLD, size: self.size }
    }

    /// The one of these lists of ranks that has this rank, in that order. All ranks must ask together.
    pub fn group(&self, groups: &[Vec<usize>]) -> Result<Option<Group>> {
        let place = |group: &Vec<usize>| group.iter().position(|&rank| rank == self.rank);
        let found = groups.iter().enumerate().find_map(|(number, group)| Some([number, place(group)?]));
        let ([color, key], mpi) =
            (found.map_or([NO_GROUP, 0], |found| found.map(|n| n as c_int)), self.lock());
        let (mut handle, mut size) = (0, 0);
        mpi.check((mpi.split)(WORLD, color, key, &mut handle))?;
        found
            .map(|_| mpi.check((mpi.size)(handle, &mut size)).map(|()| Group { handle, size: size as usize }))
            .transpose()
    }

    /// Fills `into` with what each member sent, in their order.
    pub fn gather(&self, group: Group, sent: &[u8], into: &mut [u8]) -> Result<()> {
        assert_eq!(sent.len() * group.size, into.len());
        let (mpi, each) = (self.lock(), sent.len() as i64);
        // SAFETY: the sizes were just checked.
        mpi.check(unsafe {
            (mpi.all_gather)(sent.as_ptr(), each, BYTE, into.as_mut_ptr(), each, BYTE, group.handle)
        })
    }

    /// Sends each member its part, and fills `into` with the parts that they send.
    pub fn deal(&self, group: Group, sent: &[u8], into: &mut [u8]) -> Result<()> {
        assert_eq!(sent.len(), into.len());
        let (mpi, each) = (self.lock(), (sent.len() / group.size) as i64);
        // SAFETY: both buffers hold a part for each member.
        mpi.check(unsafe {
            (mpi.all_to_all)(sent.as_ptr(), each, BYTE, into.as_mut_ptr(), each, BYTE, group.handle)
        })
    }

    /// Sends to one rank while it receives from another. Either may be none.
    pub fn shift(
        &self,
        sent: &[u8],
        target: Option<usize>,
        into: &mut [u8],
        source: Option<usize>,
    ) -> Result<()> {
        let ([target, source], mpi) =
            ([target, source].map(|rank| rank.map_or(NO_RANK, |rank| rank as c_int)), self.lock());
        let [out, room] = [sent.len(), into.len()].map(|bytes| bytes as i64);
        // SAFETY: each buffer comes with its own length, and a null status is ignored.
        mpi.check(unsafe {
            (mpi.send_receive)(
                sent.as_ptr(),
                out,
                BYTE,
                target,
                0,
                into.as_mut_ptr(),
                room,
                BYTE,
                source,
                0,
                WORLD,
                0,
            )
        })
    }

    /// Leaves the job, which all ranks must do.
    pub fn finish(&self) {
        (self.lock().finalize)();
    }

    /// Ends all ranks.
    pub fn abort(&self) {
        (self.lock().abort)(WORLD, 1);
    }
}

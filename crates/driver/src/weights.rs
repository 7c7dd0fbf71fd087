//! The packed weights of a model, which all its programs share: those of other shapes, entries, stages and threads.
//!
//! A constant is known by how it is packed and by which stored elements it views. What a pass has computed is another
//! constant in each compilation, so that is packed again and compared.

use cwise_ir::Identity;
use cwise_runtime::{Buffer, lock, parallel, release_pages};
use cwise_schedule::{Constant, Form};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

const CACHE_LINE: usize = 64;
/// Packed bytes that repay starting a thread for them. Tuned.
const BYTES_PER_THREAD: usize = 512 << 10;

/// Its clones share all. It keeps no memory alive that no program uses.
#[derive(Clone, Default)]
pub struct Weights(Arc<Mutex<HashMap<Form, Vec<Entry>>>>);

struct Entry {
    sources: Vec<Identity>,
    slab: Weak<Buffer>,
    offset: usize,
}

/// Where a constant is. The constants that one compilation adds share a *slab*, in the order that they are read.
pub struct Packed {
    pub slab: Arc<Buffer>,
    pub offset: usize,
}

impl Weights {
    /// Finds each constant, or packs it.
    pub fn pack(&self, constants: &[&Constant], threads: usize) -> std::io::Result<Vec<Packed>> {
        let mut entries = lock(&self.0);
        entries.retain(|_, alike| {
            alike.retain(|entry| entry.slab.strong_count() > 0);
            !alike.is_empty()
        });
        let found =
            Vec::from_iter(constants.iter().map(|constant| find(entries.get(&constant.form())?, constant)));

        let missing = || {
            constants.iter().zip(&found).filter(|(_, found)| found.is_none()).map(|(constant, _)| constant)
        };
        let mut slab = Buffer::zeroed(missing().map(|constant| room(constant)).sum())?;
        let threads = threads.min(slab.len() / BYTES_PER_THREAD);
        let mut rest = &mut slab[..];
        let places =
            missing().map(|constant| (constant, rest.split_off_mut(..room(constant)).expect("room")));
        parallel::map(threads, places.collect(), |_: &mut (), (constant, out)| write(constant, out));

        let slab = Arc::new(slab);
        let mut next = 0;
        let mut added = |constant: &Constant| {
            let offset = next;
            next += room(constant);
            let entry = Entry { sources: identities(constant), slab: Arc::downgrade(&slab), offset };
            entries.entry(constant.form()).or_default().push(entry);
            Packed { slab: slab.clone(), offset }
        };
        Ok(constants
            .iter()
            .zip(found)
            .map(|(constant, found)| found.unwrap_or_else(|| added(constant)))
            .collect())
    }
}

fn room(constant: &Constant) -> usize {
    constant.bytes.next_multiple_of(CACHE_LINE)
}

fn identities(constant: &Constant) -> Vec<Identity> {
    constant.sources().map(|values| values.identity()).collect()
}

/// The file's pages would otherwise count a second time towards the memory of the process.
fn write(constant: &Constant, out: &mut [u8]) {
    constant.write(out);
    for values in constant.sources() {
        release_pages(values.source());
    }
}

fn find(alike: &[Entry], constant: &Constant) -> Option<Packed> {
    let place = |entry: &Entry| Some(Packed { slab: entry.slab.upgrade()?, offset: entry.offset });
    let sources = identities(constant);
    if let Some(same) = alike.iter().filter(|entry| entry.sources == sources).find_map(place) {
        return Some(same);
    }
    let mut computed =
        alike.iter().filter(|entry| entry.sources.iter().any(Identity::is_gone)).filter_map(place).peekable();
    computed.peek()?;
    let mut bytes = vec![0; constant.bytes];
    write(constant, &mut bytes);
    computed.find(|packed| packed.slab[packed.offset..].starts_with(&bytes))
}

impl std::fmt::Debug for Weights {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Weights")
    }
}

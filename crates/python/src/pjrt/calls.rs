//! The functions of PJRT that cwise offers, under their names without `PJRT_`. Sizes that C has as `int64_t` are
//! `usize` here. The others answer that they are missing, so each that jaxlib ends the process for must have a row.

use super::abi::{List, Named, Ref, Room};
use super::block::Block;
use super::buffer::{Buffer, Elem};
use super::executable::{Executable, Strings};
use super::order::{Layout, Order};
use super::{Client, Code, Device, Failure, MEMORIES, Memory, Result, all_devices, invalid, memories};
use std::ffi::c_int;
use std::sync::Arc;

type Program = Ref<Arc<Executable>>;
type Event = Ref<()>;
type Deleter = extern "C" fn(Ref<()>);

/// What the CPU backend promises its handlers of any array, and so what they may count on here.
const VIEW_ALIGNMENT: usize = 16;
const READY: Event = Ref::to(&());

extern "C" fn keep(_: Ref<()>) {}

/// jaxlib writes programs in the newest version that both sides know.
static ATTRIBUTES: [Named; 2] = [
    Named::list("stablehlo_current_version", &[1, 25, 3]),
    Named::list("stablehlo_minimum_version", &[0, 9, 0]),
];

#[repr(C)]
struct Source {
    head: [usize; 2],
    code: List<u8>,
    format: List<u8>,
}

#[repr(C)]
struct RunOptions {
    head: [usize; 2],
    callbacks: [usize; 4],
    launch: c_int,
    not_donated: List<usize>,
}

#[repr(C)]
struct HostLayout {
    heads: [usize; 4],
    /// If it is tiled, the dimensions from the fastest.
    order: List<usize>,
    tiles: [usize; 2],
    tile_count: usize,
    is_strided: c_int,
}

impl HostLayout {
    fn order(&self) -> Result<Order> {
        if self.is_strided != 0 || self.tile_count != 0 {
            return Err(Code::Unimplemented.because("cwise has no arrays with tiles or gaps"));
        }
        Ok(Order::new(self.order.iter().rev().copied().collect()))
    }
}

/// The start of `PJRT_Executable_GetCompiledMemoryStats_Args`. Every jaxlib has these.
#[repr(C)]
struct MemoryUse {
    code: usize,
    arguments: usize,
    results: usize,
    aliased: usize,
    temporary: usize,
    on_host: [usize; 5],
    peak: usize,
}

#[repr(C)]
struct StringList(usize, Ref<Ref<u8>>, Ref<usize>);

impl StringList {
    fn of(strings: &Strings) -> StringList {
        StringList(strings.starts.len(), Ref::first(&strings.starts), Ref::first(&strings.lengths))
    }
}

calls! { MAIN:
    0 Error_Destroy(error: Ref<Failure>) { error.destroy() }
    1 Error_Message(error: Ref<Failure>, out: List<u8>) { *out = List::text(&error.message) }
    2 Error_GetCode(error: Ref<Failure>, out: c_int) { *out = error.code as c_int }
    3 Plugin_Initialize, 5 Event_Destroy, 7 Event_Error, 8 Event_Await, 53 LoadedExecutable_Delete,
    113 Client_UpdateGlobalProcessInfo, 132 Error_ForEachPayload() {}
    4 Plugin_Attributes(out: List<Named>) { *out = List::of(&ATTRIBUTES) }
    6 Event_IsReady, 30 Device_IsAddressable, 71 Buffer_IsOnCpu(_of: Ref<()>, out: bool) { *out = true }
    9 Event_OnReady(_event: Event, callback: extern "C" fn(Ref<Failure>, Ref<()>), argument: Ref<()>) {
        callback(Ref::NULL, *argument)
    }

    10 Client_Create(options: List<Named>, _store: [usize; 4], out: Ref<Client>) {
        *out = Ref::new(Client::new(|name| options.iter().find_map(|option| option.number(name)))?)
    }
    11 Client_Destroy(client: Ref<Client>) { client.destroy() }
    12 Client_PlatformName, 26 DeviceDescription_Kind(_of: Ref<()>, out: List<u8>) { *out = List::text("cwise") }
    13 Client_ProcessIndex, 24 DeviceDescription_ProcessIndex(_of: Ref<()>, out: c_int) { *out = 0 }
    14 Client_PlatformVersion(_client: Ref<Client>, out: List<u8>) { *out = List::text(env!("CARGO_PKG_VERSION")) }
    15 Client_Devices, 16 Client_AddressableDevices(client: Ref<Client>, out: List<Ref<Device>>) {
        *out = List::of(client.devices)
    }
    19 Client_AddressableMemories(client: Ref<Client>, out: List<Ref<Memory>>) {
        *out = List::of(memories(0..client.devices.len()))
    }
    17 Client_LookupDevice, 18 Client_LookupAddressableDevice(client: Ref<Client>, id: c_int, out: Ref<Device>) {
        *out = client.device((*id).into())?
    }
    20 Client_Compile(client: Ref<Client>, source: Ref<Source>, options: List<u8>, out: Program) {
        if &*source.format != b"mlir" {
            return Err(invalid("cwise compiles StableHLO, and not HLO"));
        }
        *out = Ref::new(Arc::new(Executable::compile(client, &source.code, options)?))
    }
    21 Client_DefaultDeviceAssignment(_client: Ref<Client>, _grid: [c_int; 2], count: usize, out: Room<c_int>) {
        out.fill(0..*count as c_int)
    }
    22 Client_BufferFromHostBuffer(
        _client: Ref<Client>, data: Ref<u8>, elem: Elem, shape: List<usize>, strides: List<isize>, _semantics: c_int,
        device: Ref<Device>, memory: Ref<Memory>, layout: Ref<HostLayout>, done: Event, out: Ref<Buffer>
    ) {
        let memory = if memory.get().is_some() { *memory } else { device.memories()[0] };
        let order = layout.get().map_or(Ok(Order::default()), HostLayout::order)?;
        *out = Ref::new(Buffer::from_host(*elem, shape, strides, *data, order, memory)?);
        *done = READY;
    }
    93 Client_CreateViewOfDeviceBuffer(
        _client: Ref<Client>, data: Ref<u8>, shape: List<usize>, elem: Elem, layout: Ref<HostLayout>, _device: Ref<Device>,
        on_delete: Option<extern "C" fn(Ref<u8>, Ref<()>)>, argument: Ref<()>, _stream: usize, out: Ref<Buffer>,
        memory: Ref<Memory>
    ) {
        let order = layout.get().map_or(Ok(Order::default()), HostLayout::order)?;
        if elem.in_ffi().is_none() {
            return Err(invalid("cwise views only arrays of whole bytes"));
        }
        if !data.address().is_multiple_of(VIEW_ALIGNMENT) {
            return Err(invalid(format!("the array is not aligned to {VIEW_ALIGNMENT} bytes, so cwise cannot view it")));
        }
        let (on_delete, first, argument) = (*on_delete, *data, *argument);
        let bytes = data.items(0, shape.iter().product::<usize>() * elem.width());
        let block = Block::borrowed(bytes, move || on_delete.map_or((), |on_delete| on_delete(first, argument)));
        *out = Ref::new(Buffer::new(*elem, shape.to_vec(), order, *memory, Some(Arc::new(block))))
    }

    23 DeviceDescription_Id, 31 Device_LocalHardwareId(device: Ref<Device>, out: c_int) { *out = device.id as c_int }
    25 DeviceDescription_Attributes(_device: Ref<Device>, count: usize, out: Ref<Named>) { (*count, *out) = (0, Ref::NULL) }
    27 DeviceDescription_DebugString, 28 DeviceDescription_ToString(device: Ref<Device>, out: List<u8>) {
        *out = List::text(&device.name)
    }
    29 Device_GetDescription(device: Ref<Device>, out: Ref<Device>) { *out = *device }
    32 Device_AddressableMemories(device: Ref<Device>, out: List<Ref<Memory>>) { *out = List::of(device.memories()) }
    33 Device_DefaultMemory(device: Ref<Device>, out: Ref<Memory>) { *out = device.memories()[0] }
    35 Memory_Id(memory: Ref<Memory>, out: c_int) { *out = (memory.device.id * MEMORIES.len() + memory.kind) as c_int }
    36 Memory_Kind, 37 Memory_DebugString, 38 Memory_ToString(memory: Ref<Memory>, out: List<u8>) {
        *out = List::text(MEMORIES[memory.kind])
    }
    97 Memory_Kind_Id(memory: Ref<Memory>, out: c_int) { *out = memory.kind as c_int }
    39 Memory_AddressableByDevices(memory: Ref<Memory>, out: List<Ref<Device>>) {
        *out = List::of(&all_devices()[memory.device.id..=memory.device.id])
    }
    122 Device_CreateAsyncTrackingEvent(_device: Ref<Device>, _description: List<u8>, out: Ref<()>) { *out = Ref::NULL }
    128 Device_GetAttributes(_device: Ref<Device>, out: List<Named>, owner: Ref<()>, deleter: Option<Deleter>) {
        *out = List::of(&[]);
        *owner = Ref::NULL;
        *deleter = Some(keep as Deleter);
    }

    40 Executable_Destroy, 50 LoadedExecutable_Destroy(program: Program) { program.destroy() }
    41 Executable_Name(_program: Program, out: List<u8>) { *out = List::text("main") }
    42 Executable_NumReplicas(_program: Program, out: usize) { *out = 1 }
    43 Executable_NumPartitions(program: Program, out: usize) { *out = program.devices.len() }
    44 Executable_NumOutputs(program: Program, out: usize) { *out = program.output_elems.len() }
    45 Executable_SizeOfGeneratedCodeInBytes(program: Program, out: usize) { *out = program.module.code_bytes() }
    46 Executable_GetCostAnalysis(program: Program, count: usize, out: Ref<Named>) {
        (*count, *out) = (program.costs().len(), Ref::first(program.costs()))
    }
    96 Executable_GetCompiledMemoryStats(program: Program, out: MemoryUse) {
        let [arguments, results] = program.bytes_on_a_device();
        let (code, temporary) = (program.module.code_bytes(), program.module.arena_bytes());
        let peak = arguments + results + temporary;
        *out = MemoryUse { code, arguments, results, aliased: 0, temporary, on_host: [0; 5], peak }
    }
    47 Executable_OutputMemoryKinds(program: Program, out: StringList) { *out = StringList::of(&program.memory_kinds[1]) }
    134 Executable_ParameterMemoryKinds(program: Program, out: StringList) { *out = StringList::of(&program.memory_kinds[0]) }
    90 Executable_OutputElementTypes(program: Program, out: List<Elem>) { *out = List::of(&program.output_elems) }
    91 Executable_OutputDimensions(program: Program, count: usize, sizes: Ref<usize>, ranks: Ref<usize>) {
        *count = program.output_ranks.len();
        *sizes = Ref::first(&program.output_sizes);
        *ranks = Ref::first(&program.output_ranks);
    }
    51 LoadedExecutable_GetExecutable(program: Program, out: Program) { *out = Ref::new(Arc::clone(program)) }
    52 LoadedExecutable_AddressableDevices(program: Program, out: List<Ref<Device>>) { *out = List::of(&program.devices) }
    130 LoadedExecutable_AddressableDeviceLogicalIds(program: Program, out: List<[c_int; 2]>) {
        *out = List::of(&program.logical_ids)
    }
    54 LoadedExecutable_IsDeleted(_program: Program, out: bool) { *out = false }
    117 LoadedExecutable_GetDeviceAssignment(program: Program, out: List<u8>, owner: Ref<()>, deleter: Option<Deleter>) {
        *out = List::of(&program.assignment);
        *owner = Ref::NULL;
        *deleter = Some(keep as Deleter);
    }
    55 LoadedExecutable_Execute(
        program: Program, options: Ref<RunOptions>, lists: List<Ref<Ref<Buffer>>>, count: usize,
        out: Ref<Room<Ref<Buffer>>>, done: Room<Event>, only: Ref<Device>
    ) {
        let devices = if only.get().is_some() { std::slice::from_ref(&*only) } else { &program.devices };
        let arguments = Vec::from_iter(lists.iter().map(|list| list.items(0, *count)));
        let results = program.run(devices, &arguments, &options.not_donated)?;
        for (room, buffers) in out.items(0, lists.len()).iter().zip(results) {
            room.fill(buffers.into_iter().map(Ref::new));
        }
        if !done.is_null() {
            done.fill(lists.iter().map(|_| READY));
        }
    }

    58 Buffer_Destroy(buffer: Ref<Buffer>) { buffer.destroy() }
    59 Buffer_ElementType(buffer: Ref<Buffer>, out: Elem) { *out = buffer.elem }
    60 Buffer_Dimensions, 61 Buffer_UnpaddedDimensions(buffer: Ref<Buffer>, out: List<usize>) { *out = List::of(&buffer.shape) }
    62 Buffer_DynamicDimensionIndices(_buffer: Ref<Buffer>, out: List<usize>) { *out = List::of(&[]) }
    64 Buffer_OnDeviceSizeInBytes(buffer: Ref<Buffer>, out: usize) {
        *out = buffer.shape.iter().product::<usize>() * buffer.elem.width()
    }
    65 Buffer_Device(buffer: Ref<Buffer>, out: Ref<Device>) { *out = buffer.memory.device }
    66 Buffer_Memory(buffer: Ref<Buffer>, out: Ref<Memory>) { *out = buffer.memory }
    67 Buffer_Delete(buffer: Ref<Buffer>) { buffer.delete() }
    68 Buffer_IsDeleted(buffer: Ref<Buffer>, out: bool) { *out = buffer.block().is_err() }
    69 Buffer_CopyToDevice(buffer: Ref<Buffer>, device: Ref<Device>, out: Ref<Buffer>) {
        *out = Ref::new(buffer.copy_to(device.memories()[0])?)
    }
    92 Buffer_CopyToMemory(buffer: Ref<Buffer>, memory: Ref<Memory>, out: Ref<Buffer>) { *out = Ref::new(buffer.copy_to(*memory)?) }
    70 Buffer_ToHostBuffer(buffer: Ref<Buffer>, layout: Ref<HostLayout>, out: Room<u8>, size: usize, done: Event) {
        let block = buffer.block_in(&layout.get().map_or(Ok(buffer.order.clone()), HostLayout::order)?)?;
        match out.is_null() {
            true => *size = block.len(),
            false if *size < block.len() => return Err(invalid("the room for the array is too small")),
            false => out.fill(block.iter().copied()),
        }
        *done = READY
    }
    72 Buffer_ReadyEvent(_buffer: Ref<Buffer>, out: Event) { *out = READY }
    73 Buffer_UnsafePointer, 76 Buffer_OpaqueDeviceMemoryDataPointer(buffer: Ref<Buffer>, out: Ref<u8>) {
        *out = Ref::first(&buffer.block()?)
    }
    74 Buffer_IncreaseExternalReferenceCount(buffer: Ref<Buffer>) { buffer.lend()? }
    75 Buffer_DecreaseExternalReferenceCount(buffer: Ref<Buffer>) { buffer.end_loan() }
}

calls! { LAYOUTS:
    0 MemoryLayout_Destroy(layout: Layout) { layout.destroy() }
    1 MemoryLayout_Serialize(layout: Layout, out: List<u8>, owner: Ref<()>, deleter: Option<Deleter>) {
        *out = List::text(layout);
        *owner = Ref::NULL;
        *deleter = Some(keep as Deleter);
    }
    2 Client_GetDefaultLayout(_client: Ref<Client>, _elem: Elem, shape: List<usize>, out: Layout) {
        *out = Ref::new(Order::default().notation(shape.len()))
    }
    3 Buffer_MemoryLayout(buffer: Ref<Buffer>, out: Layout) { *out = Ref::new(buffer.order.notation(buffer.shape.len())) }
    5 Executable_GetOutputLayouts(program: Program, count: usize, out: Ref<Layout>) {
        (*count, *out) = (program.layouts[1].each.len(), Ref::first(&program.layouts[1].each))
    }
    6 Executable_GetParameterLayouts(program: Program, count: usize, out: Ref<Layout>) {
        (*count, *out) = (program.layouts[0].each.len(), Ref::first(&program.layouts[0].each))
    }
}

calls! { SHARDINGS:
    0 Executable_ParameterShardings(program: Program, out: StringList) { *out = StringList::of(&program.shardings[0]) }
    1 Executable_OutputShardings(program: Program, out: StringList) { *out = StringList::of(&program.shardings[1]) }
}

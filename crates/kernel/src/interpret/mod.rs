//! Runs kernel IR plainly, for any number of lanes: the oracle for back ends, and a check on kernel generators.
//!
//! Memory is a list of separate buffers, and an access outside one is an error. A pointer is 64 bits: a buffer's
//! number above a biased offset, so 0 is null, and pointers into one buffer compare as their offsets do.

mod lanes;

pub use lanes::lane_result;

use crate::{Block, Callee, Function, FunctionId, Inst, MAX_LANES, Module, Op, Scalar, Stmt, Stored, Value};

const OFFSET_BITS: u32 = 44;
/// Lets a pointer stray to either side of its buffer.
const BIAS: i64 = 1 << (OFFSET_BITS - 1);
/// The buffer number that function addresses have.
const CODE: i64 = (1 << (63 - OFFSET_BITS)) - 1;

type Lanes = [i64; MAX_LANES];

pub struct Interpreter<'a> {
    module: &'a Module,
    buffers: Vec<Vec<u8>>,
    ticks: i64,
}

struct Frame<'a> {
    function: &'a Function,
    values: Vec<Lanes>,
}

impl Frame<'_> {
    fn scalar(&self, value: Value) -> i64 {
        self.values[value.0 as usize][0]
    }

    fn assign(&mut self, targets: &[Value], sources: &[Value]) {
        let values: Vec<Lanes> = sources.iter().map(|source| self.values[source.0 as usize]).collect();
        targets.iter().zip(values).for_each(|(target, value)| self.values[target.0 as usize] = value);
    }
}

impl<'a> Interpreter<'a> {
    pub fn new(module: &'a Module) -> Self {
        Interpreter { module, buffers: Vec::new(), ticks: 0 }
    }

    /// Gives a pointer to the start of a new buffer. Adding a number of bytes to it moves it.
    pub fn add_buffer(&mut self, bytes: Vec<u8>) -> u64 {
        self.buffers.push(bytes);
        ((self.buffers.len() as u64) << OFFSET_BITS) + BIAS as u64
    }

    /// The whole buffer that `pointer`, which came from [`Self::add_buffer`], belongs to.
    pub fn buffer(&self, pointer: u64) -> &[u8] {
        &self.buffers[(pointer >> OFFSET_BITS) as usize - 1]
    }

    pub fn buffer_mut(&mut self, pointer: u64) -> &mut [u8] {
        &mut self.buffers[(pointer >> OFFSET_BITS) as usize - 1]
    }

    pub fn function_address(function: FunctionId) -> u64 {
        (CODE << OFFSET_BITS) as u64 + u64::from(function.0)
    }

    /// Runs a function, and gives its result if it has one.
    pub fn call(&mut self, function: FunctionId, args: &[u64]) -> Result<Option<i32>, String> {
        let id = function.0;
        let function = self.module.functions.get(id as usize).ok_or(format!("there is no function {id}"))?;
        if args.len() < function.params.len() {
            return Err(format!(
                "function {id} is given {} of {} arguments",
                args.len(),
                function.params.len()
            ));
        }
        let mut frame = Frame { function, values: vec![Lanes::default(); function.insts.len()] };
        for (&param, &arg) in function.params.iter().zip(args) {
            frame.values[param.0 as usize][0] = function[param].ty.scalar.normal_bits(arg as i64);
        }
        self.block(&mut frame, &function.body).map_err(|error| format!("in function {id}: {error}"))?;
        Ok(function.result.map(|value| frame.scalar(value) as i32))
    }

    fn block(&mut self, frame: &mut Frame, block: &Block) -> Result<(), String> {
        for stmt in block {
            match stmt {
                Stmt::Inst(value) => {
                    let inst = &frame.function[*value];
                    let lanes = self.inst(frame, inst);
                    frame.values[value.0 as usize] =
                        lanes.map_err(|error| format!("v{} = {}: {error}", value.0, inst.op.name()))?;
                }
                Stmt::Loop(body) => {
                    frame.assign(&body.params, &body.inits);
                    self.block(frame, &body.body)?;
                    while frame.scalar(body.repeat) != 0 {
                        frame.assign(&body.params, &body.nexts);
                        self.block(frame, &body.body)?;
                    }
                    frame.assign(&body.results, &body.nexts);
                }
                Stmt::If(branch) => {
                    let (arm, yields) = &branch.arms[usize::from(frame.scalar(branch.condition) == 0)];
                    self.block(frame, arm)?;
                    frame.assign(&branch.results, yields);
                }
                Stmt::Call(call) => {
                    let callee = match call.callee {
                        Callee::Function(id) => id,
                        Callee::Pointer(pointer) if frame.scalar(pointer) >> OFFSET_BITS == CODE => {
                            FunctionId(frame.scalar(pointer) as u32)
                        }
                        Callee::Pointer(pointer) => return Err(format!("v{} is no function", pointer.0)),
                    };
                    let args: Vec<u64> = call.args.iter().map(|&arg| frame.scalar(arg) as u64).collect();
                    self.call(callee, &args)?;
                }
            }
        }
        Ok(())
    }

    fn bytes(&mut self, pointer: i64, offset: i64, count: i64) -> Result<&mut [u8], String> {
        let (number, start) = ((pointer >> OFFSET_BITS) - 1, (pointer & (2 * BIAS - 1)) - BIAS + offset);
        let buffer = self.buffers.get_mut(number as usize).ok_or("the pointer is to no buffer")?;
        let length = buffer.len();
        let range =
            usize::try_from(start).ok().and_then(|start| buffer.get_mut(start..start + count as usize));
        range.ok_or_else(|| format!("{count} bytes at {start} are outside buffer {number} of {length} bytes"))
    }

    fn read(&mut self, pointer: i64, offset: i64, stored: Stored, scalar: Scalar) -> Result<i64, String> {
        let (mut bytes, count) = ([0; 8], stored.bytes(scalar));
        bytes[..count as usize].copy_from_slice(self.bytes(pointer, offset, count)?);
        let bits = i64::from_le_bytes(bytes);
        Ok(match stored {
            Stored::I8 => (bits as i8).into(),
            Stored::I16 => (bits as i16).into(),
            Stored::F16 => (cwise_ir::Elem::F16.decode(bits as u64) as f32).to_bits().into(),
            _ => scalar.normal_bits(bits),
        })
    }

    fn write(&mut self, pointer: i64, offset: i64, count: i64, bits: i64) -> Result<(), String> {
        self.bytes(pointer, offset, count)?.copy_from_slice(&bits.to_le_bytes()[..count as usize]);
        Ok(())
    }

    fn inst(&mut self, frame: &Frame, inst: &Inst) -> Result<Lanes, String> {
        let Inst { op, ty, imm, access, .. } = *inst;
        let [a, b, c] = inst.args.map(|arg| &frame.values[arg.0 as usize]);
        let from = frame.function[inst.args[0]].ty;
        let table = |lane: usize| frame.function.tables[imm as usize][lane];
        let size = access.stored.bytes(ty.scalar);
        let is_partial = matches!(op, Op::Load | Op::Store) && ty.is_vector();
        let mut result = Lanes::default();
        for (lane, result) in
            result.iter_mut().enumerate().take(if is_partial { access.lanes } else { ty.lanes }.into())
        {
            *result = match op {
                Op::Const => ty.scalar.normal_bits(imm),
                Op::Table if ty.scalar == Scalar::Bool => (table(lane) != 0).into(),
                Op::Table => ty.scalar.normal_bits(table(lane).into()),
                Op::FunctionAddress => Self::function_address(FunctionId(imm as u32)) as i64,
                Op::Splat => a[0],
                Op::Extract => a[imm as usize],
                Op::Insert if lane == imm as usize => b[0],
                Op::Insert => a[lane],
                Op::Shuffle => a[table(lane) as usize],
                Op::Any => a[..from.lanes.into()].contains(&1).into(),
                Op::SquareQuads | Op::SquareBf16 => {
                    lanes::square_result(op, lane, [a, b, c].map(|it| &it[..]))
                }
                Op::DotSixteens => lanes::dot_sixteens(a, b),
                Op::Offset => a[0].wrapping_add(b[0]),
                Op::Load => self.read(a[0], imm + lane as i64 * size, access.stored, ty.scalar)?,
                Op::Gather => self.read(a[0], imm + b[lane] * size, Stored::Whole, ty.scalar)?,
                Op::Store => {
                    let bits = if access.stored == Stored::F16 {
                        lanes::nearest_f16(b[lane]) as i64
                    } else {
                        b[lane]
                    };
                    self.write(a[0], imm + lane as i64 * size, size, bits).map(|()| 0)?
                }
                Op::Prefetch => 0,
                Op::Claim => {
                    let count = self.read(a[0], imm, Stored::Whole, Scalar::I64)?;
                    self.write(a[0], imm, 8, count.wrapping_add(1)).map(|()| count)?
                }
                Op::Ticks => {
                    self.ticks += 1;
                    self.ticks
                }
                _ => lane_result(op, from.scalar, ty.scalar, from.scalar.bits(), [a[lane], b[lane], c[lane]])
                    .ok_or_else(|| format!("it is not defined on {} and {}", a[lane], b[lane]))?,
            };
        }
        Ok(result)
    }
}

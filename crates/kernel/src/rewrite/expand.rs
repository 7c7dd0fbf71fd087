//! The last resort for an op that the target lacks: smaller pieces, down to single lanes.

use smallvec::SmallVec;

use super::Pass;
use crate::{Access, Inst, Op, Ty, Value};

impl Pass<'_, '_> {
    pub(super) fn expand(&mut self, inst: Inst) -> Value {
        // Every target can reach this far from a pointer, also after a piece's own offset is added.
        const NEAR: std::ops::Range<i64> = -(1 << 30)..1 << 30;
        match inst.op {
            _ if !inst.op.is_pure() && !NEAR.contains(&inst.imm) => {
                let distance = self.op(Op::Const, Ty::I64, &[], inst.imm);
                let pointer = self.op(Op::Offset, Ty::PTR, &[inst.args[0], distance], 0);
                self.add(Inst { args: [pointer, inst.args[1], inst.args[2]], imm: 0, ..inst })
            }
            Op::Gather if !inst.ty.is_vector() => {
                let index = self.op(Op::Convert, Ty::I64, &inst.args[1..2], 0);
                let size = self.op(Op::Const, Ty::I64, &[], i64::from(inst.ty.scalar.bits() / 8));
                let distance = self.op(Op::Mul, Ty::I64, &[index, size], 0);
                let pointer = self.op(Op::Offset, Ty::PTR, &[inst.args[0], distance], 0);
                self.add(Inst {
                    access: Access::whole(inst.ty),
                    ..Inst::new(Op::Load, inst.ty, &[pointer], inst.imm)
                })
            }
            _ if !inst.ty.is_vector() => panic!("the target lacks {} on {:?}", inst.op.name(), inst.ty),
            Op::Load => self.load_by_lanes(inst),
            Op::Store => self.store_in_pieces(inst),
            _ => self.lane_by_lane(inst),
        }
    }

    fn op(&mut self, op: Op, ty: Ty, operands: &[Value], imm: i64) -> Value {
        self.add(Inst::new(op, ty, operands, imm))
    }

    fn lane(&mut self, value: Value, lane: u8) -> Value {
        let ty = self.function[value].ty;
        if ty.is_vector() {
            self.op(Op::Extract, Ty::new(ty.scalar, 1), &[value], lane.into())
        } else {
            value
        }
    }

    fn lane_by_lane(&mut self, inst: Inst) -> Value {
        let zeros = self.op(Op::Const, inst.ty, &[], 0);
        (0..inst.ty.lanes).fold(zeros, |vector, lane| {
            let operands: SmallVec<[Value; 3]> =
                inst.operands().iter().map(|&value| self.lane(value, lane)).collect();
            let scalar = self.op(inst.op, Ty::new(inst.ty.scalar, 1), &operands, inst.imm);
            self.op(Op::Insert, inst.ty, &[vector, scalar], lane.into())
        })
    }

    /// The part of an access that starts at lane `first`. A single lane is a scalar.
    fn piece(inst: Inst, first: u8, lanes: u8, register_lanes: u8) -> Inst {
        let imm = inst.imm + i64::from(first) * inst.access.stored.bytes(inst.ty.scalar);
        Inst {
            ty: Ty::new(inst.ty.scalar, register_lanes),
            imm,
            access: Access { lanes, ..inst.access },
            ..inst
        }
    }

    /// The most lanes from `first` on, a power of two and less than all, that the target can access at once.
    fn longest_piece(&self, inst: Inst, first: u8) -> u8 {
        let fits = |&lanes: &u8| {
            let piece = Self::piece(inst, first, lanes, inst.ty.lanes);
            first + lanes <= inst.access.lanes
                && lanes < inst.access.lanes
                && (self.supports)(self.function, &piece)
        };
        (0..u8::BITS - 1).rev().map(|power| 1 << power).find(fits).unwrap_or(0)
    }

    fn load_by_lanes(&mut self, inst: Inst) -> Value {
        let leading = self.longest_piece(inst, 0);
        let start = match leading {
            0 => self.op(Op::Const, inst.ty, &[], 0),
            _ => self.add(Self::piece(inst, 0, leading, inst.ty.lanes)),
        };
        (leading..inst.access.lanes).fold(start, |vector, lane| {
            let scalar = self.add(Self::piece(inst, lane, 1, 1));
            self.op(Op::Insert, inst.ty, &[vector, scalar], lane.into())
        })
    }

    fn store_in_pieces(&mut self, inst: Inst) -> Value {
        let ([pointer, value, unused], mut first) = (inst.args, 0);
        while first < inst.access.lanes {
            let lanes = self.longest_piece(inst, first).max(1);
            let part = if lanes == 1 {
                self.lane(value, first)
            } else {
                let ty = Ty::new(inst.ty.scalar, lanes.max(4));
                self.function
                    .tables
                    .push((0..ty.lanes).map(|i| i32::from((first + i) % inst.ty.lanes)).collect());
                self.op(Op::Shuffle, ty, &[value], self.function.tables.len() as i64 - 1)
            };
            let piece = Self::piece(inst, first, lanes, self.function[part].ty.lanes);
            self.add(Inst { args: [pointer, part, unused], ..piece });
            first += lanes;
        }
        value
    }
}

//! Classic BPF programs that choose messages by their 32-bit fields.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

#[derive(Clone, Copy)]
pub enum FilterVerdict {
    Keep,
    Drop,
}

/// A list of rules, of which the first that matches decides.
pub struct BpfProgram(Vec<sock_filter>);

impl BpfProgram {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Gives the verdict if the field at `offset` is one of `values`.
    pub fn when(mut self, offset: usize, values: &[i32], verdict: FilterVerdict) -> Self {
        if !values.is_empty() {
            self.load(offset);
        }
        for &value in values {
            self.skip_unless(value as u32, 1);
            self.decide(verdict);
        }
        self
    }

    /// Leaves the decision to `branch`, if the field at `offset` is `value`. A branch has at most
    /// 255 instructions.
    pub fn case(mut self, offset: usize, value: u32, branch: &[sock_filter]) -> Self {
        debug_assert!(branch.len() <= u8::MAX.into());
        self.load(offset);
        self.skip_unless(value, branch.len() as u8);
        self.0.extend(branch);
        self
    }

    pub fn end(mut self, verdict: FilterVerdict) -> Vec<sock_filter> {
        self.decide(verdict);
        self.0
    }

    fn load(&mut self, offset: usize) {
        self.push(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0);
    }

    fn skip_unless(&mut self, value: u32, instructions: u8) {
        // A load reads in network order, while netlink writes in the host's.
        self.push(BPF_JMP | BPF_JEQ | BPF_K, value.to_be(), instructions);
    }

    fn decide(&mut self, verdict: FilterVerdict) {
        let bytes_kept = match verdict {
            FilterVerdict::Keep => u32::MAX,
            FilterVerdict::Drop => 0,
        };
        self.push(BPF_RET | BPF_K, bytes_kept, 0);
    }

    fn push(&mut self, code: u32, k: u32, jf: u8) {
        self.0.push(sock_filter { code: code as u16, jt: 0, jf, k });
    }
}

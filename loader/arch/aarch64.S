// The entry points that arch.h declares, for aarch64.
//
// pyplexThread is this thread's ThreadTable: an array of TLS blocks at offset 0, and its length at
// offset 8. Only its own thread writes it, so the fast paths need no ordering. A thunk arrives with
// x16 pointing at its record: entry, handler, context.

  .arch armv8-a+sve

// Spelled as hints, which old assemblers take and old CPUs skip.
#define BTI_C hint 34
#define PACIASP hint 25
#define AUTIASP hint 29

.macro FUNCTION name
  .globl \name
  .hidden \name
  .type \name, %function
  .p2align 4
\name:
  .cfi_startproc
  BTI_C
.endm

.macro END name
  .cfi_endproc
  .size \name, . - \name
.endm

// Makes a frame of `size` bytes, the first 16 of which hold x29 and the signed return address.
.macro ENTER size
  PACIASP
  .cfi_window_save
  stp x29, x30, [sp, -\size]!
  .cfi_def_cfa_offset \size
  .cfi_rel_offset x29, 0
  .cfi_rel_offset x30, 8
  mov x29, sp
  .cfi_def_cfa_register x29
.endm

.macro LEAVE size
  mov sp, x29
  ldp x29, x30, [sp], \size
  .cfi_def_cfa sp, 0
  .cfi_restore x29
  .cfi_restore x30
  AUTIASP
  .cfi_window_save
.endm

// Applies stp or ldp to x0 to x7.
.macro ARGUMENT_REGISTERS pair
  \pair x0, x1, [x29, 16]
  \pair x2, x3, [x29, 32]
  \pair x4, x5, [x29, 48]
  \pair x6, x7, [x29, 64]
.endm

.macro GENERAL_REGISTERS pair
  ARGUMENT_REGISTERS \pair
  \pair x8, x9, [x29, 80]
  \pair x10, x11, [x29, 96]
  \pair x12, x13, [x29, 112]
  \pair x14, x15, [x29, 128]
  \pair x16, x17, [x29, 144]
.endm

#define SAVED_X0 [x29, 16]
#define SAVED_X17 [x29, 152]
#define ALL_VECTORS 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, \
                    16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31

// Applies str or ldr to q0 to q31.
.macro NEON_REGISTERS move
  .irp n, ALL_VECTORS
  \move q\n, [sp, 16 * \n]
  .endr
.endm

// The stack holds p0 to p15 and FFR in the room of three vectors, then z0 to z31.
.macro SVE_REGISTERS move
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  \move p\n, [sp, \n, mul vl]
  .endr
  .irp n, ALL_VECTORS
  \move z\n, [sp, 3 + \n, mul vl]
  .endr
.endm

.macro BRANCH_WITHOUT_SVE label
  adrp x1, pyplexHasSve
  ldr w1, [x1, :lo12:pyplexHasSve]
  cbz w1, \label
.endm

// Saves every register that a C function may change, and the flags. Changes x1, x2 and p0.
.macro SAVE_ALL
  ENTER 192
  GENERAL_REGISTERS stp
  mrs x1, nzcv
  mrs x2, fpsr
  stp x1, x2, [x29, 160]
  str x18, [x29, 176]
  BRANCH_WITHOUT_SVE 1f
  addvl sp, sp, -32
  addvl sp, sp, -3
  SVE_REGISTERS str
  rdffr p0.b
  str p0, [sp, 16, mul vl]
  b 2f
1:
  sub sp, sp, 512
  NEON_REGISTERS str
2:
.endm

.macro RESTORE_ALL
  BRANCH_WITHOUT_SVE 1f
  ldr p0, [sp, 16, mul vl]
  wrffr p0.b
  SVE_REGISTERS ldr
  b 2f
1:
  NEON_REGISTERS ldr
2:
  ldr x18, [x29, 176]
  ldp x1, x2, [x29, 160]
  msr nzcv, x1
  msr fpsr, x2
  GENERAL_REGISTERS ldp
  LEAVE 192
.endm

// Leaves the thread pointer in x1, the array of blocks in x2 and its length in x3.
.macro LOAD_THREAD_TABLE
  mrs x1, tpidr_el0
  adrp x2, :gottprel:pyplexThread
  ldr x2, [x2, :gottprel_lo12:pyplexThread]
  add x2, x1, x2
  ldp x2, x3, [x2]
.endm

  .text

FUNCTION pyplexTlsGetAddr
  LOAD_THREAD_TABLE
  ldp x0, x1, [x0]
  cmp x0, x3
  b.hs .Lno_block
  ldr x2, [x2, x0, lsl 3]
  cbz x2, .Lno_block
  add x0, x2, x1
  ret
.Lno_block:
  b pyplexTlsSlowPath
END pyplexTlsGetAddr

.macro POP_SCRATCH
  ldp x3, x4, [sp, 16]
  ldp x1, x2, [sp], 32
  .cfi_def_cfa_offset 0
.endm

// Takes the descriptor in x0 and returns an offset from the thread pointer there. Every other
// register survives, and so do the flags, which is why nothing here compares.
FUNCTION pyplexTlsDescriptor
  stp x1, x2, [sp, -32]!
  .cfi_def_cfa_offset 32
  stp x3, x4, [sp, 16]
  LOAD_THREAD_TABLE
  ldr w4, [x0, 8]
  sub x3, x4, x3
  tbz x3, 63, .Ldescriptor_no_block
  ldr x2, [x2, x4, lsl 3]
  cbz x2, .Ldescriptor_no_block
  ldrsw x0, [x0, 12]
  sub x2, x2, x1
  add x0, x0, x2
  POP_SCRATCH
  ret
.Ldescriptor_no_block:
  .cfi_def_cfa_offset 32
  POP_SCRATCH
  SAVE_ALL
  ldrsw x1, [x0, 12]
  ldr w0, [x0, 8]
  bl pyplexTlsSlowPath
  mrs x1, tpidr_el0
  sub x0, x0, x1
  str x0, SAVED_X0
  RESTORE_ALL
  ret
END pyplexTlsDescriptor

FUNCTION pyplexTlsDescriptorUndefined
  str x1, [sp, -16]!
  .cfi_def_cfa_offset 16
  ldr x0, [x0, 8]
  mrs x1, tpidr_el0
  sub x0, x0, x1
  ldr x1, [sp], 16
  .cfi_def_cfa_offset 0
  ret
END pyplexTlsDescriptorUndefined

FUNCTION pyplexCallEntry
  ENTER 80
  ARGUMENT_REGISTERS stp
  ldp x17, x0, [x16, 8]
  add x1, x29, 16
  add x2, x29, 80
  blr x17
  LEAVE 80
  ret
END pyplexCallEntry

// Saving everything also serves functions with the variant PCS.
FUNCTION pyplexLazyEntry
  SAVE_ALL
  ldp x17, x0, [x16, 8]
  blr x17
  str x0, SAVED_X17
  RESTORE_ALL
  br x17
END pyplexLazyEntry

FUNCTION pyplexCallGuarded
  .cfi_personality 0x1b, pyplexGuardPersonality  // a signed 4-byte offset from here
  ENTER 16
  blr x0
  LEAVE 16
  ret
END pyplexCallGuarded

  .section .note.GNU-stack, "", %progbits

  // Says that this file is fit for BTI and pointer authentication.
  .section .note.gnu.property, "a"
  .p2align 3
  .long 4, 16, 5
  .asciz "GNU"
  .long 0xc0000000, 4, 3, 0

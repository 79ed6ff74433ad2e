// The entry points that arch.h declares, for x86-64.
//
// pyplexThread is this thread's ThreadTable: an array of TLS blocks at offset 0, and its length at
// offset 8. A thunk arrives with %r11 pointing at its record: entry, handler, context.

.macro FUNCTION name
  .globl \name
  .hidden \name
  .type \name, @function
  .p2align 4
\name:
  .cfi_startproc
  endbr64
.endm

.macro END name
  .cfi_endproc
  .size \name, . - \name
.endm

// Makes a frame and aligns the stack, which callers of TLS functions do not always do.
.macro ENTER size
  push %rbp
  .cfi_adjust_cfa_offset 8
  .cfi_rel_offset %rbp, 0
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  sub $\size, %rsp
  and $-16, %rsp
.endm

.macro LEAVE_FRAME
  leave
  .cfi_def_cfa %rsp, 8
  .cfi_restore %rbp
.endm

#define SAVED_RAX -8(%rbp)
#define SAVED_R11 -72(%rbp)

// Saves every register that a C function may change. Changes %rax and %rdx.
.macro SAVE_ALL
  ENTER 80
  .set offset, 0
  .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
  .set offset, offset - 8
  mov %\register, offset(%rbp)
  .endr
  mov pyplexXsaveSize(%rip), %rax
  test %rax, %rax
  jz 1f
  sub %rax, %rsp
  and $-64, %rsp
  // XSAVE writes only part of the header, and XRSTOR faults on stray bits in the rest.
  xor %edx, %edx
  .irp word, 0, 1, 2, 3, 4, 5, 6, 7
  mov %rdx, 512 + 8 * \word(%rsp)
  .endr
  mov pyplexXsaveMask(%rip), %eax
  xsave64 (%rsp)
  jmp 2f
1:
  sub $512, %rsp
  fxsave64 (%rsp)
2:
.endm

.macro RESTORE_ALL
  mov pyplexXsaveMask(%rip), %eax
  test %eax, %eax
  jz 1f
  xor %edx, %edx
  xrstor64 (%rsp)
  jmp 2f
1:
  fxrstor64 (%rsp)
2:
  .set offset, 0
  .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
  .set offset, offset - 8
  mov offset(%rbp), %\register
  .endr
  LEAVE_FRAME
.endm

  .text

FUNCTION pyplexTlsGetAddr
  mov pyplexThread@gottpoff(%rip), %rdx
  mov (%rdi), %rax
  cmp %fs:8(%rdx), %rax
  jae .Lno_block
  mov %fs:(%rdx), %rdx
  mov (%rdx,%rax,8), %rax
  test %rax, %rax
  jz .Lno_block
  add 8(%rdi), %rax
  ret
.Lno_block:
  ENTER 0
  mov 8(%rdi), %rsi
  mov (%rdi), %rdi
  call pyplexTlsSlowPath
  LEAVE_FRAME
  ret
END pyplexTlsGetAddr

// Takes the descriptor in %rax and returns an offset from the thread pointer there. The caller
// expects every other register to survive.
FUNCTION pyplexTlsDescriptor
  mov %rdi, -8(%rsp)
  mov %rsi, -16(%rsp)
  mov pyplexThread@gottpoff(%rip), %rsi
  mov 8(%rax), %edi
  cmp %fs:8(%rsi), %rdi
  jae .Ldescriptor_no_block
  mov %fs:(%rsi), %rsi
  mov (%rsi,%rdi,8), %rsi
  test %rsi, %rsi
  jz .Ldescriptor_no_block
  movslq 12(%rax), %rax
  add %rsi, %rax
  sub %fs:0, %rax
  mov -8(%rsp), %rdi
  mov -16(%rsp), %rsi
  ret
.Ldescriptor_no_block:
  mov -8(%rsp), %rdi
  mov -16(%rsp), %rsi
  SAVE_ALL
  mov SAVED_RAX, %rax
  mov 8(%rax), %edi
  movslq 12(%rax), %rsi
  call pyplexTlsSlowPath
  sub %fs:0, %rax
  mov %rax, SAVED_RAX
  RESTORE_ALL
  ret
END pyplexTlsDescriptor

FUNCTION pyplexTlsDescriptorUndefined
  mov 8(%rax), %rax
  sub %fs:0, %rax
  ret
END pyplexTlsDescriptorUndefined

FUNCTION pyplexCallEntry
  ENTER 48
  .set offset, 0
  .irp register, rdi, rsi, rdx, rcx, r8, r9
  mov %\register, offset(%rsp)
  .set offset, offset + 8
  .endr
  mov 16(%r11), %rdi
  mov %rsp, %rsi
  lea 16(%rbp), %rdx
  call *8(%r11)
  LEAVE_FRAME
  ret
END pyplexCallEntry

FUNCTION pyplexLazyEntry
  SAVE_ALL
  mov 16(%r11), %rdi
  call *8(%r11)
  mov %rax, SAVED_R11
  RESTORE_ALL
  jmp *%r11
END pyplexLazyEntry

FUNCTION pyplexCallGuarded
  .cfi_personality 0x1b, pyplexGuardPersonality  // a signed 4-byte offset from here
  ENTER 0
  call *%rdi
  LEAVE_FRAME
  ret
END pyplexCallGuarded

  .section .note.GNU-stack, "", @progbits

  // Says that this file is fit for indirect branch tracking and shadow stacks.
  .section .note.gnu.property, "a"
  .p2align 3
  .long 4, 16, 5
  .asciz "GNU"
  .long 0xc0000002, 4, 3, 0

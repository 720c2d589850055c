// Runs a kernel on the CPU, one block at a time, with a fibre for each of its threads.
//
// A warp runs as far as it can before the next one starts, and its threads take turns between shuffles.
// The kernel is compiled with g++'s sanitizer hooks but not linked to their libraries: the hooks are
// defined here, and see every access before it is made. So these faults stop a launch, in any order:
//   - an access outside the arguments, the block's shared memory and the stacks, or a misaligned one
//   - a read of shared memory that no thread has written
//   - two threads at one shared word with no barrier between them, unless both read
//   - a barrier or a shuffle that only some threads reach
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "cuda.h"

constexpr int WARP = 32, MAX_THREADS = 1024, NOBODY = -1, SEVERAL = -2;
// Not a power of two, so that the tops of the stacks fall in different cache sets.
constexpr size_t STACK_BYTES = (64 << 10) + 320, MAX_SHARED_BYTES = 256 << 10;

extern "C" {
alignas(16) unsigned char shared_memory[MAX_SHARED_BYTES];
}

struct Span {
  uintptr_t start, bytes;
  bool holds(uintptr_t address, size_t size) const { return address - start < bytes && address - start + size <= bytes; }
};

enum Order { FORWARD, REVERSED, SHUFFLED };

// module.py fills this in.
struct Launch {
  void (*kernel)(const char*);
  const char* slots;
  const Span* spans;
  int span_count, grid_x, grid_y, threads, shared_bytes, order;
};

namespace {

enum State { RUNNABLE, AT_SHUFFLE, AT_BARRIER, FINISHED };

struct Fibre {
  jmp_buf resume;
  State state;
  int line, distance;
  double offered, received;
};

// Who last touched a word of shared memory, and in which interval between barriers.
struct Word {
  int writer = NOBODY, written = 0, reader = NOBODY, read = 0;
};

Launch launch;
Index block;
int thread = NOBODY, interval, fibres_started;
Fibre fibres[MAX_THREADS];
alignas(16) char stacks[MAX_THREADS][STACK_BYTES];
std::vector<Word> words;
std::mt19937 shuffler;
jmp_buf scheduler, abandon;
char message[200];

[[noreturn]] void fail(const char* fault) {
  snprintf(message, sizeof message, "%s, in block (%u, %u), thread %d", fault, block.x, block.y, thread);
  _longjmp(abandon, 1);
}

// ---- Fibres ----

// ucontext only starts a fibre. Switching with it would cost a system call.
[[gnu::noinline]] void pause(State state, int line) {
  fibres[thread].state = state;
  fibres[thread].line = line;
  if (!_setjmp(fibres[thread].resume)) _longjmp(scheduler, 1);
}

[[gnu::noinline]] void resume(int index) {
  thread = index;
  if (!_setjmp(scheduler)) _longjmp(fibres[index].resume, 1);
}

void fibre_main() {
  for (;;) {
    pause(FINISHED, 0);
    launch.kernel(launch.slots);
  }
}

[[gnu::noinline]] void start_fibre(int index) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[index];
  context.uc_stack.ss_size = STACK_BYTES;
  context.uc_link = nullptr;
  makecontext(&context, fibre_main, 0);
  thread = index;
  if (!_setjmp(scheduler)) setcontext(&context);
}

// ---- Scheduling ----

std::vector<int> in_order(int count) {
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  if (launch.order == REVERSED) std::reverse(indices.begin(), indices.end());
  if (launch.order == SHUFFLED) std::shuffle(indices.begin(), indices.end(), shuffler);
  return indices;
}

void require_together(int first, int count) {
  for (thread = first; thread < first + count; thread++)
    if (fibres[thread].state != fibres[first].state || fibres[thread].line != fibres[first].line)
      fail("threads diverge at a barrier or a shuffle");
}

void run_warp(int first) {
  Fibre* warp = fibres + first;
  for (const std::vector<int> lanes = in_order(WARP);;) {
    for (int lane : lanes) resume(first + lane);
    require_together(first, WARP);
    if (warp->state != AT_SHUFFLE) return;
    for (int lane = 0; lane < WARP; lane++) warp[lane].received = warp[lane ^ warp[lane].distance].offered;
  }
}

void run_block() {
  words.assign(launch.shared_bytes / 4, Word());
  for (interval = 1;; interval++) {
    for (int warp : in_order(launch.threads / WARP)) run_warp(warp * WARP);
    require_together(0, launch.threads);
    if (fibres[0].state == FINISHED) return;
  }
}

// ---- Memory ----

template <bool WRITES>
void touch(Word& word) {
  if (word.written == interval && word.writer != thread) fail("race in shared memory");
  if (WRITES) {
    if (word.read == interval && word.reader != thread) fail("race in shared memory");
    word.writer = thread;
    word.written = interval;
  } else {
    if (word.writer == NOBODY) fail("read of unwritten shared memory");
    word.reader = word.read == interval && word.reader != thread ? SEVERAL : thread;
    word.read = interval;
  }
}

template <bool WRITES>
inline void check(const void* pointer, size_t size) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (thread == NOBODY || Span{uintptr_t(stacks[thread]), STACK_BYTES}.holds(address, size)) return;
  const Span shared = {uintptr_t(shared_memory), uintptr_t(launch.shared_bytes)};
  if (shared.holds(address, size)) {
    for (size_t byte = 0; byte < size; byte += 4) touch<WRITES>(words[(address - shared.start + byte) / 4]);
    return;
  }
  for (int i = 0; i < launch.span_count; i++)
    if (launch.spans[i].holds(address, size)) return;
  fail(WRITES ? "write out of bounds" : "read out of bounds");
}

}  // namespace

Index thread_index() { return {unsigned(thread), 0}; }
Index block_index() { return block; }
Index grid_size() { return {unsigned(launch.grid_x), unsigned(launch.grid_y)}; }

void wait_for_block(int line) { pause(AT_BARRIER, line); }

double exchange_in_warp(unsigned mask, double value, int distance, int line) {
  if (mask != ~0u || distance < 0 || distance >= WARP) fail("only shuffles of a whole warp are emulated");
  fibres[thread].offered = value;
  fibres[thread].distance = distance;
  pause(AT_SHUFFLE, line);
  return fibres[thread].received;
}

// Returns what went wrong, or null. The caller holds Python's lock, so launches never overlap.
extern "C" const char* run(const Launch* request) {
  launch = *request;
  shuffler.seed(0);
  if (_setjmp(abandon)) {
    fibres_started = 0;
    thread = NOBODY;
    return message;
  }
  while (fibres_started < launch.threads) start_fibre(fibres_started++);
  for (unsigned index : in_order(launch.grid_x * launch.grid_y)) {
    block = {index % launch.grid_x, index / launch.grid_x};
    run_block();
  }
  thread = NOBODY;
  return nullptr;
}

#pragma GCC visibility push(hidden)
#define HOOKS(bytes)                                                              \
  extern "C" void __tsan_read##bytes(void* address) { check<false>(address, bytes); } \
  extern "C" void __tsan_write##bytes(void* address) { check<true>(address, bytes); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
extern "C" void __tsan_read_range(void* address, size_t bytes) { check<false>(address, bytes); }
extern "C" void __tsan_write_range(void* address, size_t bytes) { check<true>(address, bytes); }
extern "C" void __tsan_init() {}
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) { fail("misaligned access"); }
#pragma GCC visibility pop

// Convolutions and pools on a chunk of images, each stored as (height, width, channels).
//
// With U the windows, (positions, terms), and D the derivatives in the sums, (positions, filters), a
// convolution is three matrix products. U is never stored: a block gathers its tile of it as it goes.
//
//   forward   A = f(U W + b),  or the tangent  T = f' * (U V + U(T_below) W + c)
//   weights   (dW, db) = (U, 1)' D,  with the long sum over positions cut into slices for `add_up`
//   inputs    D_below = U(D) W',  where U(D) has the D of each window over a pixel
//
// Offsets have 32 bits, which windows.py leaves room for.

// As in layers.py.
struct Axis {
  unsigned length, window, stride, before, stops;
};

struct Geometry {
  Axis down, across;
  unsigned channels, filters;

  DEVICE int pixels() const { return down.length * across.length; }
  DEVICE int positions() const { return down.stops * across.stops; }
  DEVICE int taps() const { return down.window * across.window; }
};

struct Digits {
  unsigned high, middle, low;
};

DEVICE Digits digits(unsigned number, unsigned middles, unsigned lows) {
  const unsigned rest = number / lows;
  return {rest / middles, rest % middles, number % lows};
}

// ---- The operands of a product ----

// An operand's element is at the sum of two places, one for its line and one for its term, and is zero if
// that is off the image. Coordinates below zero wrap around, so one comparison tests both edges.
struct Place {
  unsigned offset, y, x;
};

constexpr unsigned NOWHERE = 1u << 31;

// What is next to each other in memory, and so goes to neighbouring threads.
enum Adjacent { LINES_ADJACENT, TERMS_ADJACENT };

template <Adjacent ADJACENT, class Line, class Term>
struct Operand {
  static constexpr Adjacent adjacent = ADJACENT;
  const real* data;
  unsigned height, width;
  int lines;
  Line line;
  Term term;
};

template <Adjacent ADJACENT, class Line, class Term>
DEVICE Operand<ADJACENT, Line, Term> operand(const real* data, unsigned height, unsigned width, int lines,
                                             Line line, Term term) {
  return {data, height, width, lines, line, term};
}

// A matrix by rows, whose rows are the terms.
DEVICE auto matrix(const real* data, unsigned columns) {
  return operand<LINES_ADJACENT>(
      data, 1, 1, columns, [](unsigned column) { return Place{column, 0, 0}; },
      [=](unsigned row) { return Place{row * columns, 0, 0}; });
}

// The first pixel of the window at (image, y, x).
DEVICE Place corner(Geometry g, unsigned position) {
  const Digits at = digits(position, g.down.stops, g.across.stops);
  const unsigned y = at.middle * g.down.stride - g.down.before, x = at.low * g.across.stride - g.across.before;
  return {((at.high * g.down.length + y) * g.across.length + x) * g.channels, y, x};
}

// From there to the window's (y, x, channel).
DEVICE Place in_window(Geometry g, unsigned term) {
  const Digits at = digits(term, g.across.window, g.channels);
  return {(at.high * g.across.length + at.middle) * g.channels + at.low, at.high, at.middle};
}

// Tap t of stop s is over pixel p if s = (p + before) / stride - t / stride, and the two remainders are
// equal. A remainder counts for so many stops here that unequal ones land off the image.
DEVICE unsigned in_stops(Axis axis, unsigned steps) {
  return steps / axis.stride + steps % axis.stride * ((axis.length + axis.window) / axis.stride + 2);
}

// U(D), with a line for each (image, y, x) of the inputs and a term for each (y, x, filter) of the window.
DEVICE auto windows_over_pixels(Geometry g, int images, const real* deltas) {
  const auto place = [=](unsigned image, unsigned y, unsigned x) {
    const unsigned position = (image * g.down.stops + y / g.down.stride) * g.across.stops + x / g.across.stride;
    return Place{position * g.filters, in_stops(g.down, y), in_stops(g.across, x)};
  };
  return operand<TERMS_ADJACENT>(
      deltas, g.down.stops, g.across.stops, images * g.pixels(),
      [=](unsigned pixel) {
        const Digits at = digits(pixel, g.down.length, g.across.length);
        return place(at.high, at.middle + g.down.before, at.low + g.across.before);
      },
      [=](unsigned term) {
        const Digits at = digits(term, g.across.window, g.filters);
        const Place back = place(0, at.high, at.middle);
        return Place{at.low - back.offset, 0 - back.y, 0 - back.x};
      });
}

// ---- A block's tile of a product ----

// A block is SIDE x SIDE threads, and takes SIDE terms at a time. Of either operand, a thread has every
// SIDE-th line, so its neighbours' reads and writes of global memory are next to its own.
constexpr int SIDE = 16;
static_assert(SIDE * SIDE == THREADS);

// One term of a thread's lines, which moves through shared memory 16 bytes at a time.
template <int LINES>
struct alignas(LINES * sizeof(real) < 16 ? LINES * sizeof(real) : 16) Run {
  real at[LINES];
};

// SIDE terms of SIDE runs in shared memory. A gap of one run puts neighbouring terms in different banks.
template <int LINES>
struct Stage {
  static constexpr int BYTES = SIDE * (SIDE + 1) * sizeof(Run<LINES>);
  int start;

  DEVICE Run<LINES>& run(int term, int line) const {
    return reinterpret_cast<Run<LINES>*>(shared_memory + start)[term * (SIDE + 1) + line];
  }
};

// Brings one run of each stage from global memory. With ONES, lines past the operand's last hold ones.
template <int LINES, bool ONES, class Source>
struct Fetcher {
  const Source source;
  int term, line;
  Place places[LINES];

  DEVICE Fetcher(Source source, int first_line) : source(source) {
    const int near = threadIdx.x % SIDE, far = threadIdx.x / SIDE;
    term = Source::adjacent == TERMS_ADJACENT ? near : far;
    line = Source::adjacent == TERMS_ADJACENT ? far : near;
#pragma unroll
    for (int i = 0; i < LINES; i++) {
      const int number = first_line + line + SIDE * i;
      places[i] = source.line(number);
      if (number >= source.lines) places[i].y = NOWHERE;
    }
  }

  DEVICE Run<LINES> fetch(int first_term, int end) const {
    const Place shift = source.term(first_term + term);
    const unsigned height = first_term + term < end ? source.height : 0;
    Run<LINES> run;
#pragma unroll
    for (int i = 0; i < LINES; i++) {
      const Place place = places[i];
      run.at[i] = ONES && place.y == NOWHERE;
      if (place.y + shift.y < height && place.x + shift.x < source.width)
        run.at[i] = source.data[place.offset + shift.offset];
    }
    return run;
  }
};

// A thread's ROWS x COLUMNS sums in its block's tile, which is SIDE times as large each way.
template <int ROWS, int COLUMNS>
struct Sums {
  // Lanes are in Z order, as in fused.cu.
  const int m = 2 * warp_index() + (lane_index() >> 1 & 1), n = (lane_index() & 1) | (lane_index() >> 2 << 1);
  int first_row, first_column;
  real at[ROWS][COLUMNS] = {};

  // blockIdx.x counts the tiles by rows, so that those which gather the same windows run together.
  DEVICE explicit Sums(int columns) {
    const int tiles_across = (columns + SIDE * COLUMNS - 1) / (SIDE * COLUMNS);
    first_row = blockIdx.x / tiles_across * SIDE * ROWS;
    first_column = blockIdx.x % tiles_across * SIDE * COLUMNS;
  }

  // Adds terms `first` to `end`. The next stage is on its way to registers while this one is multiplied.
  template <bool ONES = false, class Left, class Right>
  DEVICE void add(Left left, Right right, int first, int end) {
    const Fetcher<ROWS, ONES, Left> lefts(left, first_row);
    const Fetcher<COLUMNS, false, Right> rights(right, first_column);
    const Stage<ROWS> left_stage = {0};
    const Stage<COLUMNS> right_stage = {Stage<ROWS>::BYTES};
    Run<ROWS> next_left = lefts.fetch(first, end);
    Run<COLUMNS> next_right = rights.fetch(first, end);
#pragma unroll 1
    while (first < end) {
      left_stage.run(lefts.term, lefts.line) = next_left;
      right_stage.run(rights.term, rights.line) = next_right;
      first += SIDE;
      // After the barrier, the compiler would put these loads off until the multiplications were done.
      next_left = lefts.fetch(first, end);
      next_right = rights.fetch(first, end);
      __syncthreads();  // the stages are full
#pragma unroll
      for (int term = 0; term < SIDE; term++) add_outer(left_stage.run(term, m), right_stage.run(term, n));
      __syncthreads();  // the stages may be overwritten
    }
  }

  DEVICE void add_outer(Run<ROWS> a, Run<COLUMNS> b) {
#pragma unroll
    for (int i = 0; i < ROWS; i++)
#pragma unroll
      for (int j = 0; j < COLUMNS; j++) at[i][j] += a.at[i] * b.at[j];
  }

  // Calls visit(column, its number, its sums) for this thread's part of a rows x columns result.
  template <class Function>
  DEVICE void for_each(int rows, int columns, Function visit) const {
    const int own_rows = min(ROWS, (rows - first_row - m + SIDE - 1) / SIDE);
#pragma unroll
    for (int j = 0; j < COLUMNS; j++) {
      const int number = first_column + n + SIDE * j;
      if (number >= columns) return;
#pragma unroll
      for (int i = 0; i < ROWS; i += 4) {
        // SIDE rows of the result are one row here, which brings this thread's under one another.
        const Column column = {first_row / SIDE + i, own_rows - i, SIDE * columns, m * columns + number};
        visit(column, number, quad_of([&](int k) { return at[min(i + k, ROWS - 1)][j]; }));
      }
    }
  }
};

// ---- Convolutions ----

// Doubles need all the registers of a multiprocessor for one block.
constexpr int RESIDENT_TILES = sizeof(real) == 4 ? 2 : 1;

// `parameters` is (W, b). The result is the values, and `kept`, unless it is null, is written as in common.cu.
// For a `tangent` they are (V, c), `kept` is read, and `below` is the inputs' tangent, or null for none.
template <class Tile>
DEVICE void forward_tile(Geometry g, int images, int activation, bool tangent, const real* inputs,
                         const real* parameters, const real* below, const real* weights, real* result, real* kept) {
  const int rows = images * g.positions(), terms = g.taps() * g.channels;
  Tile sums(g.filters);
  const auto windows = [=](const real* data) {
    return operand<TERMS_ADJACENT>(
        data, g.down.length, g.across.length, rows, [=](unsigned position) { return corner(g, position); },
        [=](unsigned term) { return in_window(g, term); });
  };
  sums.add(windows(inputs), matrix(parameters, g.filters), 0, terms);
  if (below) sums.add(windows(below), matrix(weights, g.filters), 0, terms);
  sums.for_each(rows, g.filters, [&](Column column, int filter, Quad z) {
    z = plus(z, parameters[terms * g.filters + filter]);
    if (tangent) return column.write(result, times_slope(activation, column.read(kept), z));
    const Activated activated = activate(activation, z);
    column.write(result, activated.value);
    if (kept) column.write(kept, activated.kept);
  });
}

// `partials` gets a row laid out like (W, b) from each blockIdx.y, which sums over `slice` positions.
template <class Tile>
DEVICE void weights_tile(Geometry g, int images, int slice, const real* inputs, const real* deltas, real* partials) {
  const int terms = g.taps() * g.channels, first = blockIdx.y * slice;
  const auto windows = operand<LINES_ADJACENT>(
      inputs, g.down.length, g.across.length, terms, [=](unsigned term) { return in_window(g, term); },
      [=](unsigned position) { return corner(g, position); });
  Tile sums(g.filters);
  sums.template add<true>(windows, matrix(deltas, g.filters), first, min(first + slice, images * g.positions()));
  partials += (long long)blockIdx.y * (terms + 1) * g.filters;
  sums.for_each(terms + 1, g.filters, [&](Column column, int, Quad sum) { column.write(partials, sum); });
}

template <class Tile>
DEVICE void inputs_tile(Geometry g, int images, const real* weights, const real* deltas, real* below) {
  const auto by_channel = operand<TERMS_ADJACENT>(
      weights, 1, 1, g.channels, [=](unsigned channel) { return Place{channel * g.filters, 0, 0}; },
      [=](unsigned term) { return Place{term / g.filters * g.channels * g.filters + term % g.filters, 0, 0}; });
  Tile sums(g.channels);
  sums.add(windows_over_pixels(g, images, deltas), by_channel, 0, g.taps() * g.filters);
  sums.for_each(images * g.pixels(), g.channels, [&](Column column, int, Quad sum) { column.write(below, sum); });
}

// windows.py chooses the tile. Only a weight gradient can have as few rows as the small one.
enum Shape { WIDE, NARROW, SMALL };
typedef Sums<8, 4> Wide;
typedef Sums<8, 2> Narrow;
typedef Sums<2, 2> Small;

KERNEL __launch_bounds__(THREADS, RESIDENT_TILES)
    convolve(const Geometry g, int images, int shape, int activation, int tangent, const real* inputs,
             const real* parameters, const real* below, const real* weights, real* result, real* kept) {
  if (shape == WIDE) forward_tile<Wide>(g, images, activation, tangent, inputs, parameters, below, weights, result, kept);
  else forward_tile<Narrow>(g, images, activation, tangent, inputs, parameters, below, weights, result, kept);
}

KERNEL __launch_bounds__(THREADS, RESIDENT_TILES)
    convolve_to_weights(const Geometry g, int images, int shape, int slice, const real* inputs, const real* deltas,
                        real* partials) {
  if (shape == WIDE) weights_tile<Wide>(g, images, slice, inputs, deltas, partials);
  else if (shape == NARROW) weights_tile<Narrow>(g, images, slice, inputs, deltas, partials);
  else weights_tile<Small>(g, images, slice, inputs, deltas, partials);
}

KERNEL __launch_bounds__(THREADS, RESIDENT_TILES)
    convolve_to_inputs(const Geometry g, int images, int shape, const real* weights, const real* deltas, real* below) {
  if (shape == WIDE) inputs_tile<Wide>(g, images, weights, deltas, below);
  else inputs_tile<Narrow>(g, images, weights, deltas, below);
}

// ---- Pools ----
//
// A thread has one value of four images, which share its index arithmetic. `winners` holds, for each
// output, the number of the input that it came from, within its image.

struct Range {
  int first, end;
};

DEVICE Range pixels_under(Axis axis, int stop) {
  const int first = stop * axis.stride - axis.before;
  return {max(first, 0), min(first + int(axis.window), int(axis.length))};
}

DEVICE Range stops_over(Axis axis, unsigned pixel) {
  const unsigned steps = pixel + axis.before;
  return {int(steps < axis.window ? 0 : (steps - axis.window) / axis.stride + 1),
          int(min(steps / axis.stride + 1, axis.stops))};
}

// Calls visit(column) for that channel of each pixel in the ranges, by rows, in the images of `like`.
template <class Function>
DEVICE void for_each_pixel(Column like, Range down, Range across, int height, int width, int channels,
                           int channel, Function visit) {
  for (int y = down.first; y < down.end; y++)
    for (int x = across.first; x < across.end; x++)
      visit(Column{like.row, like.count, height * width * channels, (y * width + x) * channels + channel});
}

KERNEL pool(int rows, int units, real* values, const Geometry g, const real* inputs, int* winners) {
  const Digits at = digits(unit_index(), g.across.stops, g.channels);
  const Range down = pixels_under(g.down, at.high), across = pixels_under(g.across, at.middle);
  for_each_column(rows, units, [&](Column column) {
    Quad best = {};
    int winner[4] = {-1, -1, -1, -1};
    for_each_pixel(column, down, across, g.down.length, g.across.length, g.channels, at.low, [&](Column pixel) {
      const Quad value = pixel.read(inputs);
#pragma unroll
      for (int i = 0; i < 4; i++)
        // The first NaN wins, and otherwise the first of the largest.
        if (winner[i] < 0 || (best.at[i] == best.at[i] && !(value.at[i] <= best.at[i]))) {
          best.at[i] = value.at[i];
          winner[i] = pixel.unit;
        }
    });
    column.write(values, best);
#pragma unroll
    for (int i = 0; i < 4; i++)
      if (i < column.count) winners[column.offset(i)] = winner[i];
  });
}

KERNEL pool_tangent(int rows, int units, real* tangents, int input_units, const real* below, const int* winners) {
  for_each_column(rows, units, [&](Column column) {
    column.write(tangents, quad_of([&](int i) {
      return i < column.count ? below[(column.row + i) * input_units + winners[column.offset(i)]] : real(0);
    }));
  });
}

// Each input sums the deltas of the outputs that it won, times the slope of `activation` at their values.
KERNEL pool_to_inputs(int rows, int units, real* below, const Geometry g, int activation, const real* deltas,
                      const real* values, const int* winners) {
  const Digits at = digits(unit_index(), g.across.length, g.channels);
  const Range down = stops_over(g.down, at.high), across = stops_over(g.across, at.middle);
  for_each_column(rows, units, [&](Column column) {
    Quad sum = {};
    for_each_pixel(column, down, across, g.down.stops, g.across.stops, g.channels, at.low, [&](Column stop) {
      // Read whether or not they count, so that no load waits for another.
      const Quad delta = times_slope(activation, stop.read(values), stop.read(deltas));
      sum = quad_of([&](int i) {
        return i < stop.count && winners[stop.offset(i)] == column.unit ? sum.at[i] + delta.at[i] : sum.at[i];
      });
    });
    column.write(below, sum);
  });
}

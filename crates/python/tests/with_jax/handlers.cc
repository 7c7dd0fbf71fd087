// Multiplies each row of a column-major matrix by a factor, in place, on XLA's thread pool.

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static ffi::Future ScaleRowsImpl(ffi::ThreadPool pool, ffi::BufferR2<ffi::F32>, ffi::ResultBufferR2<ffi::F32> matrix,
                                 ffi::Span<const float> factors, std::string_view name) {
  ffi::Promise promise;
  ffi::Future future(promise);
  pool.Schedule([=]() mutable {
    for (size_t at = 0; at < matrix->element_count(); at++) {
      matrix->typed_data()[at] *= factors[at % matrix->dimensions()[0]];
    }
    if (name == "right") {
      promise.SetAvailable();
    } else {
      promise.SetError(ffi::Error::InvalidArgument("the name is " + std::string(name)));
    }
  });
  return future;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(ScaleRows, ScaleRowsImpl,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::BufferR2<ffi::F32>>()
                                  .Ret<ffi::BufferR2<ffi::F32>>()
                                  .Attr<ffi::Span<const float>>("factors")
                                  .Attr<std::string_view>("name"));

// Gives the number of its device.
static ffi::Error OrdinalImpl(int32_t ordinal, ffi::ResultBufferR0<ffi::S32> result) {
  *result->typed_data() = ordinal;
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(Ordinal, OrdinalImpl,
                              ffi::Ffi::Bind().Ctx<ffi::DeviceOrdinal>().Ret<ffi::BufferR0<ffi::S32>>());

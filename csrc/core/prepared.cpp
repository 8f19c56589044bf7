#include "core/prepared.h"

#include <bit>
#include <cstring>

namespace armops {

static_assert(std::endian::native == std::endian::little, "prepared weights are saved as they lie in memory");

void check_prepared_tensor(const Tensor& prepared) {
  require(prepared.type == DType::kUInt8 && prepared.rank() == 1 && (prepared.sizes[0] < 2 || prepared.strides[0] == 1),
          "prepared is ", prepared.type, " with shape ", prepared.sizes, " and strides ", prepared.strides,
          "; it must be the contiguous one-dimensional uint8 tensor that preparing gave");
}

PreparedHeader read_header(const std::byte* data, Index bytes) {
  const PreparedHeader current;
  PreparedHeader header;
  require(bytes >= kHeaderBytes, "prepared has ", bytes, " bytes; prepared weights have at least ", kHeaderBytes);
  std::memcpy(&header, data, kHeaderBytes);
  require(std::memcmp(header.magic, current.magic, sizeof(header.magic)) == 0,
          "prepared does not start with our header; it must be the tensor that preparing gave");
  require(header.version == current.version, "prepared has format version ", header.version,
          "; this torch_armops reads version ", current.version, ". Upgrade it, or prepare the weights again");
  require(header.bytes == bytes, "prepared has ", bytes, " bytes; its header says that it must have ", header.bytes);
  require(reinterpret_cast<uintptr_t>(data) % 4 == 0, "prepared is misaligned; it must start at a multiple of 4 bytes");
  return header;
}

void check_header(const PreparedHeader& found, const PreparedHeader& expected) {
  require(found.form == expected.form, "prepared has form ", found.form,
          ", which is another operator's; this call needs form ", expected.form);
  require(found.type == expected.type, "prepared holds weights that were ", found.type, "; this call needs ",
          expected.type);
  require(std::memcmp(found.shape, expected.shape, sizeof(found.shape)) == 0 && found.bytes == expected.bytes,
          "prepared holds [groups, outputs, inputs, height, width] = ", Integers(found.shape), " in ", found.bytes,
          " bytes; this call needs ", Integers(expected.shape), " in ", expected.bytes);
}

}  // namespace armops

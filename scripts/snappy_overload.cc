// The prebuilt RocksDB names this overload, which the snappy that librocksdb-sys bundles has only as a default argument.

#include <cstddef>

namespace snappy {

class Source;
class Sink;

struct CompressionOptions {
    int level = 1;
};

std::size_t Compress(Source* reader, Sink* writer, CompressionOptions options);

std::size_t Compress(Source* reader, Sink* writer) {
    return Compress(reader, writer, CompressionOptions{});
}

}  // namespace snappy

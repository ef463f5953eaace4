#pragma once

namespace sluice {

// Keeps freed memory for reuse while the server is busy, and gives it back to the system a few
// seconds after it has gone quiet. It starts a thread, which sleeps while the server is idle.
void ReturnMemoryWhenQuiet();

}  // namespace sluice

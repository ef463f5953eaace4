#include "sluice/server.h"

#include <algorithm>
#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace sluice::client {
namespace {

constexpr std::string_view kReadyLine = "INFO: Server started, listening on ";
constexpr std::chrono::minutes kLongestStart(2);

std::vector<char*> Pointers(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

// The caller's environment, less what would configure the server behind the test's back.
std::vector<std::string> CleanEnvironment() {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (!variable.starts_with("SLUICE_") && !variable.starts_with("PUBSUB_PROJECT") &&
        !variable.starts_with("BIGQUERY_EMULATOR_")) {
      variables.emplace_back(variable);
    }
  }
  return variables;
}

}  // namespace

Server::Server(std::vector<std::string> flags, std::string binary)
    : flags_(std::move(flags)), binary_(std::move(binary)) {
  std::string pattern = std::filesystem::temp_directory_path() / "sluice-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw Error("INTERNAL", "Cannot create " + pattern);
  folder_ = pattern;
  try {
    Restart();
  } catch (...) {
    CleanUp();
    throw;
  }
}

Server::~Server() { CleanUp(); }

void Server::Restart() {
  Kill();
  Spawn();
  AwaitReadyLine();
  set_address("127.0.0.1:" + port_);
  FreezeClock();
}

std::string Server::Log() const {
  std::ostringstream text;
  text << std::ifstream(folder_ / "log").rdbuf();
  return text.str();
}

void Server::Spawn() {
  std::vector<std::string> arguments = {binary_, "--port", port_, "--data-dir", folder_ / "data"};
  arguments.insert(arguments.end(), flags_.begin(), flags_.end());
  std::vector<std::string> environment = CleanEnvironment();
  const std::vector<char*> argv = Pointers(arguments);
  const std::vector<char*> envp = Pointers(environment);
  const std::string failure = "Cannot run " + binary_ + "\n";
  const int log = open((folder_ / "log").c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  const pid_t child = log < 0 ? -1 : fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(log, STDERR_FILENO);
    execvpe(argv[0], argv.data(), envp.data());
    std::ignore = write(log, failure.data(), failure.size());
    _exit(127);
  }
  if (log >= 0) close(log);
  if (child < 0) throw Error("INTERNAL", failure);
  pid_ = child;
}

void Server::AwaitReadyLine() {
  const auto deadline = std::chrono::steady_clock::now() + kLongestStart;
  while (std::chrono::steady_clock::now() < deadline) {
    const std::string log = Log();
    const size_t line = log.find(kReadyLine);
    if (const size_t end = log.find('\n', line); end != std::string::npos) {
      port_ = log.substr(line + kReadyLine.size(), end - line - kReadyLine.size());
      return;
    }
    if (waitpid(pid_, nullptr, WNOHANG) != 0) {
      pid_ = 0;
      break;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  throw Error(Error::kUnreachable, "The server did not start:\n" + Log());
}

void Server::Kill() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

void Server::CleanUp() {
  Kill();
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

}  // namespace sluice::client

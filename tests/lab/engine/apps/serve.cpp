// ninfer-serve's outside behaviour: its flags, log lines and errors, binding before loading, one slot,
// thinking by default, and a /health that stays ok when the engine is dead.
// A prompt with LAB_DIE kills the engine; one with LAB_HOLD keeps the slot while the test holds "slot".
// The variable LAB_ANSWER replaces its answer.
#include <arpa/inet.h>
#include <curl/curl.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <string>
#include <thread>
extern "C" unsigned avutil_version();
#include "variant.h"

using std::string, std::to_string;
void forward(float *);

std::map<string, string> flag{{"--host", "127.0.0.1"}, {"--port", "8080"}, {"--tp", "1"},
                              {"--max-context", "8192"}, {"--kv-dtype", "bf16"}, {"--model-id", "qwen3.8-27b"},
                              {"--pending-timeout-ms", "30000"}, {"--max-concurrency", "1"}};
const string VALUED =
    " --host --port --api-key --model-id --tp --devices --device --max-context --kv-capacity --kv-dtype"
    " --max-concurrency --max-pending-requests --pending-timeout-ms --prefill-chunk --spec --draft-tokens"
    " --vision-max-tokens --rope --yarn-factor --default-max-tokens --temperature --top-p --min-p --top-k --seed"
    " --log-stats-interval-ms --request-log-jsonl --max-request-mib ";
const string SWITCHES =
    " --lm-head-draft --vision --no-thinking --preserve-thinking --no-cuda-graph --no-prefix-reuse --cors --greedy ";
const string USAGE = "usage: ninfer-serve <file.ninfer> [flags]\n  --kv-capacity N|auto  must be at least "
                     "--max-context\n  --vision              fails with --spec dflash\n";
sem_t slots;
bool dead = MUTE;
int requests = 0;

bool has(const string &text, const string &part) { return text.find(part) != string::npos; }

bool starts(const string &text, const string &part) { return !text.rfind(part, 0); }

// Wait while a test holds this gate shut.
void pass(const string &gate) {
  while (!access(("/run/lab/hold-" + gate).c_str(), F_OK)) usleep(20000);
}

void say(const char *level, const string &text) {
  char stamp[32];
  time_t now = time(nullptr);
  strftime(stamp, sizeof stamp, "%F %T", localtime(&now));
  fprintf(stderr, "[%s.000] [%s] ninfer-serve: %s\n", stamp, level, text.c_str());
}

[[noreturn]] void fatal(const string &text) {
  say("error", text);
  fputs(USAGE.c_str(), stderr);
  exit(1);
}

// The text after "key": in a JSON body, without quotes. Enough for flat requests.
string field(const string &body, const string &key) {
  size_t at = body.find('"' + key + '"');
  if (at == string::npos) return "";
  at = body.find_first_not_of(": \"", at + key.size() + 2);
  return body.substr(at, body.find_first_of("\",}", at) - at);
}

void put(int fd, const string &text) { send(fd, text.data(), text.size(), MSG_NOSIGNAL); }

void reply(int fd, int status, const string &json) {
  put(fd, "HTTP/1.1 " + to_string(status) + " X\r\nContent-Type: application/json\r\nConnection: close\r\n" +
              "Content-Length: " + to_string(json.size()) + "\r\n\r\n" + json);
}

void refuse(int fd, int status, const string &code, const string &message) {
  reply(fd, status, R"({"error":{"message":")" + message + R"(","type":"error","param":null,"code":")" + code + "\"}}");
}

void generate(int fd, const string &body, bool anthropic) {
  string req = "[req " + to_string(++requests) + "] ", model = flag["--model-id"];
  if (!anthropic && field(body, "model") != model) return refuse(fd, 404, "model_not_found", "model not found");
  if (has(body, "chat_template_kwargs")) return refuse(fd, 400, "chat_template_option_not_supported", "no");
  int prompt = body.size() / 4, most = atoi(field(body, "max_tokens").c_str());
  if (prompt > stoi(flag["--max-context"])) return refuse(fd, 400, "context_length_exceeded", "prompt too long");
  if (dead) {
    say("warning", req + "rejected phase=prepare status=503 code=service_unavailable message=inference engine is unavailable");
    return refuse(fd, 503, "service_unavailable", "inference engine is unavailable");
  }
  timespec limit;
  clock_gettime(CLOCK_REALTIME, &limit);
  limit.tv_sec += stoi(flag["--pending-timeout-ms"]) / 1000;
  if (sem_timedwait(&slots, &limit)) {
    say("error", req + "error inference request expired while waiting for admission");
    return refuse(fd, 503, "request_queue_timeout", "request expired in the queue");
  }
  if (has(body, "LAB_HOLD")) pass("slot");
  if (has(body, "LAB_DIE")) {
    dead = true;
    sem_post(&slots);
    say("error", req + "error cudaErrorLaunchFailure: unspecified launch failure");
    return refuse(fd, 500, "", "internal error");
  }
  bool thinks = !flag.count("--no-thinking") && field(body, "enable_thinking") != "false" && !has(body, "\"disabled\"");
  bool cut = thinks && most > 0 && most < 64;
  string text = cut ? "" : getenv("LAB_ANSWER") ?: GREETING, head = R"({"id":"chatcmpl-0","created":1,"model":")" + model + "\",";
  auto usage = [&](int n) {
    return R"("usage":{"prompt_tokens":)" + to_string(prompt) + R"(,"completion_tokens":)" + to_string(n) +
           R"(,"total_tokens":)" + to_string(prompt + n) + "}}";
  };
  if (anthropic) {
    reply(fd, 200, head + R"("type":"message","role":"assistant","content":[)" +
                       (thinks ? R"({"type":"thinking","thinking":"Hm.","signature":""})" : "") + (thinks && !cut ? "," : "") +
                       (cut ? "" : R"({"type":"text","text":")" + text + "\"}") +
                       R"(],"stop_reason":"end_turn","usage":{"input_tokens":1,"output_tokens":8}})");
  } else if (field(body, "stream") == "true") {
    put(fd, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n");
    put(fd, "data: " + head + R"("choices":[{"index":0,"delta":{"role":"assistant"}}]})" + "\n\n");
    usleep(prompt * 100);
    for (int n = 0; n < most; n++) {
      put(fd, "data: " + head + R"("choices":[{"index":0,"delta":{"content":"word "}}]})" + "\n\n");
      usleep(flag.count("--spec") ? 1000 : 4000);
    }
    if (has(body, "include_usage")) put(fd, "data: " + head + R"("choices":[],)" + usage(most) + "\n\n");
    put(fd, "data: [DONE]\n\n");
  } else {
    reply(fd, 200, head + R"("object":"chat.completion","choices":[{"index":0,"finish_reason":")" + (cut ? "length" : "stop") +
                       R"(","message":{"role":"assistant","content":")" + text + '"' +
                       (thinks ? R"(,"reasoning_content":"Hm.")" : "") + "}}]," + usage(8));
  }
  say("info", req + "done finish=stop prompt=" + to_string(prompt));
  sem_post(&slots);
}

void answer(int fd, const string &head, const string &body) {
  string key = flag["--api-key"];
  if (starts(head, "GET /health ")) return reply(fd, 200, R"({"status":"ok"})");
  if (!key.empty() && !has(head, ": Bearer " + key + "\r") && !has(head, "ey: " + key + "\r"))
    return refuse(fd, 401, "invalid_api_key", "missing or invalid API key");
  if (starts(head, "GET /v1/models "))
    return reply(fd, 200, R"({"object":"list","data":[{"id":")" + flag["--model-id"] + R"(","object":"model","created":1,"owned_by":"ninfer"}]})");
  if (starts(head, "POST /v1/chat/completions ")) return generate(fd, body, false);
  if (starts(head, "POST /v1/messages ")) return generate(fd, body, true);
  reply(fd, 404, "");
}

void converse(int fd) {
  string data;
  char buffer[65536];
  for (ssize_t n; (n = read(fd, buffer, sizeof buffer)) > 0;) {
    data.append(buffer, n);
    size_t end = data.find("\r\n\r\n");
    if (end == string::npos) continue;
    const char *length = strcasestr(data.c_str(), "content-length:");
    if (data.size() < end + 4 + (length ? atoi(length + 15) : 0)) continue;
    answer(fd, data.substr(0, end + 2), data.substr(end + 4));
    break;
  }
  close(fd);
}

void load(const string &path) {
  say("info", "loading model...");
  if (CRASHES) {
    fputs("device.cu:41: CUDA_CHECK(launch) failed: cudaErrorIllegalAddress: an illegal memory access\n", stderr);
    abort();
  }
  if (system("nvidia-smi -L >/dev/null 2>&1"))
    fatal("cudaGetDeviceCount failed: cudaErrorSystemDriverMismatch: system has unsupported display driver / cuda driver combination");
  if (!has(path + "\n", ".ninfer\n")) fatal("NInfer accepts only .ninfer artifacts");
  FILE *file = fopen(path.c_str(), "rb");
  if (!file) fatal("open " + path + ": " + strerror(errno));
  struct { char magic[8]; long size; } header{};
  struct stat about;
  fstat(fileno(file), &about);
  if (fread(&header, sizeof header, 1, file) != 1) fatal("artifact is shorter than the NInfer prefix");
  fclose(file);
  if (strcmp(header.magic, "NINFER")) fatal("artifact magic is not NInfer v2 or supported v3");
  if (header.size != about.st_size) fatal("v3 artifact length differs from its directory");
  if (stoi(flag["--max-context"]) > (has(path, "GSQ") ? 262144 : flag["--kv-dtype"] == "int8" ? 200000 : 65536))
    fatal("requested Engine runtime reservation requires 9126805504 bytes, but only 4509715660 bytes are available for runtime capacity");
  fputs("[ninfer] direct P2P disabled (peer access unavailable); using verified CUDA host-staged copies\n", stderr);
  if (system("sleep $(cat /etc/lab/load-seconds)")) exit(1);
  pass("load");
  say("info", "model loaded in 1.0 s");
  say("info", "warming up...");
}

int main(int argc, char **argv) {
  forward(nullptr);
  if (argc > 1 && !strcmp(argv[1], "--help"))
    return printf("%slibavutil %u, %s\n", USAGE.c_str(), avutil_version(), curl_version()) < 0;
  if (argc < 2) fatal("artifact path is required");
  for (int i = 2; i < argc; i++) {
    string name = argv[i];
    if (has(SWITCHES, ' ' + name + ' ')) flag[name] = "on";
    else if (!has(VALUED, ' ' + name + ' ')) fatal("unknown argument: " + name);
    else if (++i == argc) fatal(name + " needs a value");
    else flag[name] = argv[i];
  }
  if (flag["--tp"] == "2" && !flag.count("--devices")) fatal("--tp 2 requires an explicit --devices list");
  if (flag.count("--draft-tokens") && !flag.count("--spec")) fatal("--draft-tokens and --lm-head-draft require --spec");

  string where = flag["--host"] + ":" + flag["--port"];
  int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), yes = 1;
  setsockopt(listener, SOL_SOCKET, SO_REUSEPORT, &yes, sizeof yes);
  sockaddr_in address{AF_INET, htons(stoi(flag["--port"])), {inet_addr(flag["--host"].c_str())}};
  if (bind(listener, (sockaddr *)&address, sizeof address) || listen(listener, 5)) {
    say("error", "failed to bind " + where);
    return 1;
  }
  load(argv[1]);
  sem_init(&slots, 0, stoi(flag["--max-concurrency"]));
  signal(SIGTERM, [](int) { _exit(0); });
  say("info", "listening on http://" + where + " (model id: " + flag["--model-id"] +
                  ", auth: " + (flag["--api-key"].empty() ? "disabled)" : "bearer)"));
  for (;;) std::thread(converse, accept(listener, nullptr, nullptr)).detach();
}

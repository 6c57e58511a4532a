"""What the kernel, systemd, apt, dpkg, DKMS, git and the compilers say."""

from gpubox.diagnosis.signatures import Rank, Signature, event, noise, ranked, symptom

ANOTHER_WAY = "on a bad network set network.github_proxy or network.proxy, or use --via controller"
MIRROR = "set network.apt_mirror, cuda.repository (NVIDIA's .cn host) or network.proxy"
PREBUILT = "on Ubuntu, remove the DKMS driver (sudo apt-get purge '^nvidia-dkms') and let {inv} driver install prebuilt modules; on Debian, use the release's own kernel"

# fmt: off
HARDWARE = ranked(
    Rank.HARDWARE,
    Signature(r"(I/O|medium) error, dev (sd|nvme|vd)|(EXT4-fs|BTRFS) error|XFS .*(Corruption|I/O error)|I/O error on dev(ice)? (sd|nvme|vd)|nvme\d+: controller is down", "a disk or its file system is failing", "back up what matters, then check it with smartctl and fsck"),
    Signature(r"PCIe Bus Error: severity=Uncorrect\w+ \(Fatal|AER: .*(Uncorrect\w+ \(Fatal\) error|device recovery failed)", "a fatal error on the PCIe bus", "power the host off, reseat the device that the line names, and try it without a riser"),
    Signature(r"Hardware Error\].*(Machine Check Exception|Uncorrected|severity: fatal)|EDAC .*\b[1-9]\d* UE\b", "the processor or the RAM had an error that it could not correct", "test the RAM, and see the board's own event log"),
)

MACHINE = ranked(
    Rank.MACHINE,
    Signature(r"No space left on device|enough free space|Disk quota exceeded|[Oo]ut of disk ?space|设备上没有空间|没有足够的可用空间", "the disk is full", "make room, then run again"),
    Signature(r"Read-only file system|Remounting filesystem read-only", "the file system is read-only", "see dmesg for a disk error, then check it and mount it again"),
    Signature(r"due to signal 9|Killed signal terminated|memory exhausted|cc1\w*: out of memory", "the compiler was killed for memory", "add swap, stop other programs, or set build.jobs=1"),
    symptom(r"^Killed$|\d Killed\b", "a process was killed, most likely for memory", "add RAM or swap, or stop other programs; for a build, set build.jobs=1"),
    event(r"oom-kill|[Oo]ut of memory: Kill", "the kernel killed the server, or another program, for memory", "add RAM or swap"),
    Signature(r"Cannot allocate memory|std::bad_alloc|^MemoryError|fatal: Out of memory", "the host ran out of RAM", "add RAM or swap, or stop other programs"),
    Signature(r"is not valid yet|not yet valid|is not yet activated|Not live until|还未生效|尚未生效", "the host's clock is wrong: it is behind", "set it: sudo timedatectl set-ntp true, or sudo date -s 'DATE TIME'"),
    Signature(r"Release file for \S+ is expired|certificate has expired|uses expired certificate", "the host's clock is ahead, or the server's certificate or lists have expired", "check date on the host; if it is right, update ca-certificates or use another mirror"),
    Signature(r"407 +Proxy Auth|(CONNECT tunnel failed, response|HTTP code) 407", "the proxy wants a login", "put it into network.proxy, as http://USER:PASSWORD@HOST:PORT"),
    Signature(r"Could not resolve proxy|Cannot connect to proxy|CONNECT tunnel failed|Unsupported proxy configured", "the proxy is down, or refuses this host", "correct network.proxy, or the proxy in that program's own configuration"),
    Signature(r"\b40[13]  (Forbidden|Unauthorized)|Failed to fetch .*\b403 Forbidden|\b429  Too Many", "the mirror refuses this host", "set network.apt_mirror to another, or cuda.repository if it is NVIDIA's"),
    Signature(r"NOSPLIT|NODATA", "something on the network answers in the repository's place", "set cuda.repository to the .cn host, network.apt_mirror or network.proxy"),
    symptom(r"RPC failed; (curl|result)|early EOF|unexpected disconnect while reading|GnuTLS recv error|gnutls_handshake\(\) failed|remote end hung up|bytes of body are still expected", "the network cut the clone", ANOTHER_WAY),
    symptom(r"^(?!.*(?i:nvidia)).*Input/output error", "a disk or its file system may be failing", "{inv} doctor reads the kernel's log; check the disk with smartctl"),
    symptom(r"unable to get local issuer certificate|self.signed certificate|certificate issuer is unknown|server (certificate )?verification failed|CERTIFICATE_VERIFY_FAILED", "the server's certificate is not trusted: the host's list is old, or something on the network answers in its place", "check date on the host, and update ca-certificates or add the network's own; or set network.proxy"),
    symptom(r"Temporary failure (resolving|in name resolution)|Could not resolve (host|')|暂时不能解析域名|无法解析域名", "the host cannot resolve names", "check its DNS (resolvectl status), or set network.proxy"),
    symptom(r"unable to access '.*(Failed to connect|timed out|Connection re(set|fused)|Empty reply|Operation too slow|SSL_|Couldn't connect|HTTP/2 stream)", "git cannot reach the server", ANOTHER_WAY),
)

DRIVER = ranked(
    Rank.DRIVER,
    Signature(r"kernel headers for kernel \S+ cannot be found|kernel headers for this kernel do(es)? not seem|Unable to find the kernel source tree", "the driver's module cannot be built without this kernel's headers", f"sudo apt-get install linux-headers-$(uname -r); or {PREBUILT}"),
    symptom(r"dkms/nvidia\S*:\d+:\d+: (fatal )?error", "the driver's module did not build for this kernel", PREBUILT),
    symptom(r"Bad return status for module build|dkms autoinstall (on \S+ )?failed|modules failed to install during autoinstall|error processing package nvidia-(kernel-)?dkms", "a DKMS module, such as the driver's, did not build for this kernel", f"its make.log under /var/lib/dkms says which and why. If it is NVIDIA's, {PREBUILT}; otherwise update or remove its package"),
)

PACKAGES = ranked(
    Rank.LIBRARY,
    Signature(r"Conflicting values set for option Signed-By", "one apt repository is listed twice, with different keys", "remove one of the two entries under /etc/apt/sources.list.d"),
    Signature(r"Malformed (entry|line|stanza) \d+|is not known on line \d+ in source list", "one of apt's source lists has a bad line", "correct the line that it names"),
    Signature(r"SHA1 is not considered secure|Signing key on \w+ is not bound|uses weak (digest )?algorithm", "apt no longer accepts this repository's signing key, which is too weak", "use the repository for this system's release, or its newer key. For NVIDIA's, set cuda.repository, cuda.keyring and cuda.keyring_sha256"),
    Signature(r"NO_PUBKEY|EXPKEYSIG|KEYEXPIRED|Missing key [0-9A-F]{16}", "the repository's signing key is missing, expired or was replaced", "install its present key, or remove its list under /etc/apt/sources.list.d. NVIDIA's is in the package cuda-keyring"),
    Signature(r"Mirror sync in progress|Hash Sum mismatch|BADSIG|Hash 校验和不符", "the repository is in mid-sync", "wait a while, or switch cuda.repository (.com or .cn) or network.apt_mirror"),
    Signature(r"changed its '\w+' value", "a repository has changed its name or release", "if that is expected: sudo apt-get update --allow-releaseinfo-change"),
    Signature(r"Problem with MergeList|package lists or status file could not be parsed", "apt's lists are damaged", "sudo rm -r /var/lib/apt/lists/*, then run again"),
    Signature(r"Could not get lock|Unable to acquire the dpkg frontend lock .*another process|无法获得锁|lock was locked by another process", "another program holds apt's lock", "let it finish, then run again"),
    Signature(r"dpkg was interrupted|dpkg 被中断", "an earlier dpkg run was interrupted", "sudo dpkg --configure -a"),
    Signature(r"trying to overwrite '.*also in package (?P<owner>[\w.+:-]+)", "a file of the new package belongs to the package {owner}", "remove that package if it is left over, then: sudo apt-get --fix-broken install"),
    Signature(r"very bad inconsistent state|needs to be reinstalled", "a package is half installed", "sudo apt-get install --reinstall the package that it names"),
    Signature(r"Held packages were changed", "a package that has to change is held", "if it may change: sudo apt-mark unhold (apt-mark showhold lists them)"),
    Signature(r"Unable to locate package|has no installation candidate|无法定位软件包|没有可安装候选", "no listed repository has the package", "check the system's version, and its lists under /etc/apt"),
    Signature(r"[Uu]nmet dependencies|held broken packages|remove is disabled|未满足的依赖关系", "apt cannot install this without disturbing other packages", "see what it would do: sudo apt-get --simulate --fix-broken install"),
    symptom(r"(does not have|no longer has) a Release file|没有 Release 文件|不再含有 Release", "a repository has nothing for this system's release", "correct or remove its list under /etc/apt/sources.list.d, or set network.apt_mirror"),
    symptom(r"Failed to fetch.* 404 ", "apt's lists are older than the repository", "sudo apt-get update; if it stays so, set network.apt_mirror to another"),
    symptom(r"Failed to fetch|E: 无法下载", "apt cannot reach a repository", MIRROR),
    symptom(r"dpkg: error processing (package|archive) (?P<package>\S+)", "dpkg could not set up {package}", "cure what its lines say, then: sudo dpkg --configure -a"),
)

TOOLS = ranked(
    Rank.LIBRARY,
    Signature(r"Illegal instruction|trap invalid opcode|status=(4/ILL|132)\b|signal=ILL|\bSIGILL\b|exited with code 132|非法指令", "the processor lacks an instruction that the program uses", "build for this processor: set build.defines.GGML_NATIVE=ON for llama.cpp, and leave out build.archives. In a virtual machine, pass the host's processor through"),
    Signature(r"error while loading shared libraries|\.so[\d.]*: cannot open shared object file", "a shared library is missing", "install the package that has it ({inv} provision puts back a recipe's), or add its folder to LD_LIBRARY_PATH in serve.environment"),
    Signature(r"version `(GLIBC|GLIBCXX|CXXABI)_[\d.]+' not found|symbol lookup error|\.so[\d.]*: undefined symbol", "a shared library is of another version than the program was built with", "take other libraries out of LD_LIBRARY_PATH, or build it on this host: {inv} build --force"),
    Signature(r"detected dubious ownership|\.git/\S*'?: Permission denied|insufficient permission for adding an object", "the clone belongs to another user", "give it to ssh.user with chown -R, or set source.dir to another folder"),
    Signature(r"couldn't find remote ref|not our ref|Remote branch \S+ not found|reference is not a tree", "the repository has no such branch, tag or commit", "correct source.ref; a commit id must be whole unless the host knows it"),
    Signature(r"[Rr]epository (\S+ )?not found|could not read Username|Authentication failed for|git@\S+: Permission denied \(publickey", "the repository does not exist, or wants a login", "correct source.url, or put a token into it"),
    Signature(r"index\.lock': File exists", "another git works in the clone, or one was killed there", "if none runs, remove the lock file that it names"),
    Signature(r"would be overwritten by (checkout|merge)", "local edits in the clone are in the new commit's way", "commit or stash them, or set source.dir to another folder"),
    Signature(r"object file \S+ is empty|loose object \S+ .*is corrupt|index file (corrupt|smaller than expected)", "the clone is damaged", "{inv} source"),
    Signature(r"Unsupported gpu architecture '(compute|sm)_(8[6-9]|9\d|1\d\d)", "this nvcc is too old for the GPU", "set cuda.version to 12.8 or newer"),
    Signature(r"Unsupported gpu architecture|removed Volta compilation", "this nvcc cannot build for the GPU: CUDA 13 dropped Volta", "set cuda.version to 12.8"),
    Signature(r"exception specification is incompatible", "glibc 2.41 or newer clashes with CUDA 12's math_functions.h", "{inv} cuda --force finds the flag that avoids it; if build.defines sets CMAKE_CUDA_FLAGS, add -isystem CUDA/include there"),
    Signature(r"/c\+\+/\d+/.*parameter packs not expanded|identifier \"_Float(32|64|128)x?\" is undefined", "this nvcc is too old for the system's g++ and its headers", "set cuda.version to 12.8 or newer"),
    Signature(r"unsupported GNU version", "gcc is too new for this nvcc", "{inv} cuda --force installs an older g++; or name one in build.defines.CMAKE_CUDA_HOST_COMPILER"),
    Signature(r"CMake [\d.]+ or higher is required", "CMake is too old", "use Ubuntu 24.04"),
    Signature(r"No CMAKE_C(XX)?_COMPILER could be found|unable to find a build program|Could NOT find PkgConfig|The CMAKE_C(XX)?_COMPILER:|\b(gcc|g\+\+|cc|make)(-\d+)?: (command )?not found", "a build tool is missing", "{inv} tools"),
    Signature(r"No CMAKE_CUDA_COMPILER|Failed to find nvcc|The CMAKE_CUDA_COMPILER:|nvcc.*is not a full path", "nvcc is missing", "{inv} cuda"),
    symptom(r"is not a full path (to an existing compiler|and was not found)", "a compiler that the build names is missing", "install it, or correct build.defines"),
    Signature(r"(cublas\w*|nvml)\.h: No such file|CUDA::cublas", "the engine needs more of CUDA than the minimal set", "set cuda.minimal=false"),
)

ENGINE = [
    noise(r"Waiting for cache lock", "apt waiting for its turn"),
    noise(r"-- Could NOT find ", "CMake going on without something optional"),
    noise(r"Skipping incompatible", "the linker passing over a library for another architecture"),
    symptom(r"\.(c|cc|cpp|cu|cuh|h|hpp)[:(][\d:)]+ (fatal )?error|undefined reference to", "the source does not compile", "set source.ref to a commit that builds, or mend the local edit"),
    Signature(r"^gpubox: the API key is empty", "the server's key file is empty or lacks its last line break, so it was not started", "give the key again in GPUBOX_API_KEY, then: {inv} provision"),
    Signature(r"status=200", "the unit's working directory is missing", "{inv} provision"),
    Signature(r"status=203", "the unit's program is missing or not executable", "{inv} provision"),
    Signature(r"status=209", "the unit's log cannot be opened", "correct serve.log"),
    Signature(r"status=217", "the unit's user does not exist", "correct ssh.user, then: {inv} service"),
    symptom(r"Kernel panic - not syncing", "the kernel crashed", "the lines before it say where; update the kernel, and test the RAM"),
    symptom(r"start-limit-hit|repeated too quickly", "the service failed so often that systemd gave up", "cure the cause in its log, then: {inv} start"),
]
# fmt: on

SIGNATURES = [*HARDWARE, *MACHINE, *DRIVER, *PACKAGES, *TOOLS, *ENGINE]

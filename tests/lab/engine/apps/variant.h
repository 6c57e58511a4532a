// The lab's other branches change these.
#define GREETING "Hello from the stand-in engine."
#define CRASHES false
#define MUTE false

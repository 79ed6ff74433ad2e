extern "C" {

// Too large for the spare static TLS, so that glibc takes its dynamic path.
__thread char block[1 << 16];

char* reach() { return block; }

// The baseline: the instructions of calling skip() are subtracted from those of calling reach().
void skip() {}
}

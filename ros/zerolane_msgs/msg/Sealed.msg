uint8[16] stream
uint64 counter
int64 time
uint8[] data

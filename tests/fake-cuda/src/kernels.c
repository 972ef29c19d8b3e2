#include "pattern.cu"
#include "preprocess.cu"

const u64 preprocess_job_size = sizeof(Job);

void preprocess_with(const u8 *frame, u8 *target, const Job *job) { preprocess(frame, target, *job); }

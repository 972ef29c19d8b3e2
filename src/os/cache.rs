//! Hints to the processor's caches.

/// Asks for the cache line at `address`, ready for writing. Any address is harmless.
#[inline]
pub(crate) fn prefetch_for_write(address: usize) {
    // SAFETY: a prefetch changes no state that a program can see, and cannot fault.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Asks for the cache line at `address`. Any address is harmless.
#[inline]
pub(crate) fn prefetch(address: usize) {
    // SAFETY: as in `prefetch_for_write`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

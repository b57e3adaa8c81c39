"""The error tables behind `accuracy`. A package of that name would hide the function `fuzzer.accuracy`."""

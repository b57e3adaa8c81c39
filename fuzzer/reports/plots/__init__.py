"""The error at inputs near a finding: choosing them, measuring it in other processes, and drawing it."""

"""Short stories on synthetic patients, played through the public interface."""

"""The gateway's stages. Pure: no I/O, clock or Faust. Start reading at `stages`."""

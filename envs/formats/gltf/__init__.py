"""The reader of glTF 2.0, in its JSON form (.gltf) and its binary form (.glb)."""

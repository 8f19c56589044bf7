// Reads the small text files in which Linux describes the machine.
#pragma once

#include <fstream>
#include <string>

namespace armops {

// Empty if there is no such file.
inline std::string first_word(const std::string& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

}  // namespace armops

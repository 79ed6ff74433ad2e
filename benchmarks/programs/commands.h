// A worker's side of the commands in benchmarks/workers.py.
#pragma once

#include <chrono>
#include <functional>
#include <iostream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>

namespace pyplex::benchmarks {

/// Takes a command's one argument, which may be empty, and returns the reply.
using Command = std::function<std::string(const std::string& argument)>;

inline std::chrono::duration<double> toDuration(const std::string& seconds) {
  return std::chrono::duration<double>(std::stod(seconds));
}

/// Says "ready", and then obeys standard input to its end.
inline void serveCommands(const std::map<std::string, Command>& commands) {
  std::cout << "ready" << std::endl;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::string name;
    std::string argument;
    std::getline(words, name, '\t');
    std::getline(words, argument);
    const auto command = commands.find(name);
    if (command == commands.end()) throw std::runtime_error("unknown command " + name);
    std::cout << command->second(argument) << std::endl;
  }
}

}  // namespace pyplex::benchmarks

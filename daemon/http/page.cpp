#include "http/page.hpp"

namespace gpulog {

std::map<std::string, Route> page_routes() {
  return {{"/",
           {[] {
              return Response{200, "text/html; charset=utf-8",
                              "<!doctype html><title>gpulogd</title><a href=metrics>metrics</a>"};
            },
            false}}};
}

}  // namespace gpulog
